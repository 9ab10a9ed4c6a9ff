"""Ordinal heads and losses for PyTorch."""
