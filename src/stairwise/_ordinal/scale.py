"""The ordered levels of one target, and the way from what people typed to ranks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from stairwise import _limits
from stairwise._errors import StairwiseError
from stairwise._spelling import fold, quote, spell

MISSING = -1
# "None" is not among these: it is how radiologists grade a healthy patient.
NO_LABEL = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
_WIDEST_GAP = 10
# A comma before exactly three digits may as well separate thousands.
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*|,(?![0-9]{3}$)[0-9]+)?|\.[0-9]+)(e[+-]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Scale:
    """Level names, lowest first.

    >>> Scale(("None", "mild", "severe")).ranks(["Mild ", "None", ""]).tolist()
    [1, 0, -1]
    >>> Scale.infer([1, 4, 2.0]).levels
    ('1', '2', '3', '4')
    """

    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        levels = tuple(spell(level).strip() for level in self.levels)
        object.__setattr__(self, "levels", levels)
        if not 2 <= len(levels) <= _limits.LEVELS:
            raise StairwiseError(
                f"A scale has 2 to {_limits.LEVELS} levels, not {len(levels):,}. "
                "Give them lowest first, with commas between: --levels none,mild,severe"
            )
        if "" in levels or len(set(levels)) < len(levels):
            raise StairwiseError(f"Each level needs a name of its own, but the scale is: {self}")

    def __len__(self) -> int:
        return len(self.levels)

    def __str__(self) -> str:
        return ", ".join(self.levels)

    def rank(self, text: str) -> int | None:
        """The rank of the one level that `text` can mean, -1 for no label, else None."""
        if text.strip() in self.levels:
            return self.levels.index(text.strip())
        meaning = _meaning(text)
        matches = [rank for rank, level in enumerate(self.levels) if _meaning(level) == meaning]
        if len(matches) == 1:
            return matches[0]
        return MISSING if not matches and meaning in NO_LABEL else None

    def ranks(self, values: Any) -> np.ndarray:
        """The rank of each value, shaped (N,), with -1 where there is none."""
        texts, codes = _distinct(values)
        ranks = [self.rank(text) for text in texts]
        strangers = [text for text, rank in zip(texts, ranks, strict=True) if rank is None]
        if strangers:
            raise StairwiseError(
                f"Not on the scale {self}: {_listed(strangers)}. Correct them, or add the level."
            )
        return np.array(ranks, dtype=np.int64)[codes]

    @classmethod
    def of(cls, levels: Any) -> Scale:
        """From a list of levels, or their names with commas between them."""
        return cls(tuple(levels.split(",") if isinstance(levels, str) else levels))

    @classmethod
    def infer(cls, values: Any) -> Scale:
        """An ordered Categorical's order, or all whole numbers from the least to the greatest."""
        dtype: Any = getattr(values, "dtype", None)
        if getattr(dtype, "ordered", False):
            return cls(tuple(dtype.categories))
        found = [text.strip() for text in _distinct(values)[0] if fold(text) not in NO_LABEL]
        numbers = sorted({n for n in map(whole_number, found) if n is not None})
        if any(whole_number(text) is None for text in found):
            raise StairwiseError(
                f"The labels are not all whole numbers, so their order is unknown. Found: "
                f"{_listed(dict.fromkeys(found))}. Give the scale with --levels, lowest first."
            )
        if len(numbers) < 2:
            raise StairwiseError(
                f"The labels hold {f'only the level {numbers[0]}' if numbers else 'no level'}. "
                "A scale needs two or more: check the column, or give --levels."
            )
        _question_span(numbers)
        return cls(tuple(str(number) for number in range(numbers[0], numbers[-1] + 1)))


def whole_number(text: str) -> int | None:
    """The whole number that a label spells, such as 2 for "2,0"."""
    meaning = _meaning(text)
    return int(meaning) if isinstance(meaning, float) and meaning.is_integer() else None


def _meaning(text: str) -> str | float:
    folded = fold(text)
    return float(folded.replace(",", ".")) if _NUMBER.fullmatch(folded) else folded


def _question_span(numbers: list[int]) -> None:
    span = numbers[-1] - numbers[0] + 1
    below, above = max(pairwise(numbers), key=lambda pair: pair[1] - pair[0])
    if above - below > _WIDEST_GAP and 2 * len(numbers) < span:
        raise StairwiseError(
            f"The labels jump from {below} to {above}. Is one of these a slip, or a code for "
            "'not graded'? Then correct or empty those cells. Else give the scale with --levels."
        )
    if span > _limits.INFERRED_LEVELS:
        raise StairwiseError(
            f"The labels take {len(numbers):,} values from {numbers[0]} to {numbers[-1]}. "
            "Is this a measurement and not a grade? Cut it into a few levels first, or give "
            f"a scale of up to {_limits.LEVELS} with --levels."
        )


def _distinct(values: Any) -> tuple[list[str], np.ndarray]:
    """The different values as text, and for each value its position among them."""
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise StairwiseError(f"Labels must be shaped (N,) or (N, 1), not {array.shape}.")
    if array.dtype != object:
        distinct, codes = np.unique(array, return_inverse=True)
        return [spell(value) for value in distinct], codes
    seen: dict[str, int] = {}
    positions = [seen.setdefault(spell(value), len(seen)) for value in array]
    return list(seen), np.array(positions, dtype=np.intp)


def _listed(texts: Iterable[str]) -> str:
    shown = list(texts)
    more = f" and {len(shown) - 12:,} more" if len(shown) > 12 else ""
    return ", ".join(map(quote, shown[:12])) + more
