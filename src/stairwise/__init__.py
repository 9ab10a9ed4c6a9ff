"""Ordinal regression with neural networks."""
