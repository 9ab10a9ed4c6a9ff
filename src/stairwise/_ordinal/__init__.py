"""The mathematics of ordinal grading. Nothing here imports a deep-learning framework."""
