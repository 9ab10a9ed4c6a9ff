"""The registry of built-in and user-defined decoders."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from stairwise._errors import StairwiseError
from stairwise._ordinal.decoders.rules import RULES
from stairwise._ordinal.metrics import KAPPAS

PAPER_DECODERS = ("argmax", "l1", "dot")
MAX_KAPPA = {f"max-{metric}": weighting for metric, weighting in KAPPAS.items()}
# Ordered from simplest to most flexible, which is also the tie-break order.
BUILT_IN = (*PAPER_DECODERS, *RULES, "cost", *MAX_KAPPA, "cut-points")


class Decodable(Protocol):
    """What the decoders need to know of a method."""

    @property
    def name(self) -> str: ...

    @property
    def paper_decoders(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class UserDecoder:
    """A user's decoding function, whose results are validated on every call."""

    name: str
    function: Callable[[np.ndarray], ArrayLike]
    outputs_of: tuple[str, ...]

    def __call__(self, values: np.ndarray, num_levels: int) -> np.ndarray:
        # Pass a copy, because the other decoders read the same array afterwards.
        ranks = np.asarray(self.function(values.copy()))
        if ranks.shape not in ((len(values),), (len(values), 1)):
            raise StairwiseError(
                f"The decoder {self.name!r} must return one rank per row: "
                f"shape ({len(values)},), not {ranks.shape}."
            )
        invalid = ranks[~np.isin(ranks, np.arange(num_levels))]
        if len(invalid):
            raise StairwiseError(
                f"The decoder {self.name!r} returned {invalid.tolist()[0]!r}. "
                f"It must return whole ranks from 0 to {num_levels - 1}."
            )
        return ranks.reshape(-1).astype(np.int64)


REGISTERED: dict[str, UserDecoder] = {}


def register_decoder(
    name: str, function: Callable[[np.ndarray], ArrayLike], *, outputs_of: str | Sequence[str] = ()
) -> None:
    """Add a decoder to every later study in this process, and to `predict`.

    A saved model holds the decoder's name and no code, so register it again before predicting
    with it in another process.

    Args:
        name: A letter, then letters, digits, `-` or `_`. Registering a name again replaces it.
        function: Takes one target's calibrated probabilities, a NumPy array (rows, levels), and
            returns one rank per row.
        outputs_of: The names of one or more methods. If given, the decoder applies only to these,
            and `function` takes their raw outputs (rows, width) instead of probabilities.

    Raises:
        StairwiseError: If the name is invalid or belongs to a built-in decoder.

    Example:
        >>> import stairwise
        >>> def cautious(probabilities):
        ...     return (probabilities.cumsum(axis=1) < 0.8).sum(axis=1)
        >>> stairwise.register_decoder("cautious", cautious)
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise StairwiseError(
            f"{name!r} cannot name a decoder. Use a letter, then letters, digits, - or _."
        )
    if name in BUILT_IN:
        raise StairwiseError(f"The decoder {name!r} is built in. Choose another name.")
    if not callable(function):
        raise StairwiseError(f"The decoder {name!r} must be a function from an array to ranks.")
    methods = (outputs_of,) if isinstance(outputs_of, str) else tuple(outputs_of)
    REGISTERED[name] = UserDecoder(name, function, methods)


def decoder_names(method: Decodable, *, costs: bool = False) -> tuple[str, ...]:
    """List the decoders that a study tries with a method, the simplest first."""
    built_in = [name for name in BUILT_IN[len(PAPER_DECODERS) :] if costs or name != "cost"]
    registered = [
        name
        for name, decoder in REGISTERED.items()
        if not decoder.outputs_of or method.name in decoder.outputs_of
    ]
    return (*method.paper_decoders, *built_in, *registered)
