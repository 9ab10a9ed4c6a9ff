"""Calibrated level probabilities, and intervals of levels made from them."""
