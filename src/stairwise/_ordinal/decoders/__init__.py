"""Decoders: from a network's outputs, or the probabilities of the levels, to one rank."""

from stairwise._ordinal.decoders.registry import decoder_names, register_decoder

__all__ = ["decoder_names", "register_decoder"]
