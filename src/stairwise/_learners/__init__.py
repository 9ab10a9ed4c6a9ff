"""Learners, which train on a cohort, and the predictors that they give."""
