"""Ordinal heads, losses and a streaming kappa for PyTorch."""

from stairwise.torch._kappa import StreamingKappa
from stairwise.torch._modules import OrdinalHead, OrdinalLoss

__all__ = ["OrdinalHead", "OrdinalLoss", "StreamingKappa"]
