"""What a model's training cases looked like, and why a new case is unlike them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError
from torch import Tensor

from stairwise._cohort.splits import Fold
from stairwise._errors import StairwiseError
from stairwise._inputs.base import Input, Values
from stairwise._inputs.encoder import Encoder
from stairwise._model.embedding_summary import EmbeddingSummary
from stairwise._model.grades import UNFAMILIAR_COLUMN
from stairwise._networks.tensors import prefixed
from stairwise._networks.watching import watching

log = logging.getLogger("stairwise")

TENSOR_PREFIX = "familiarity."
BY_INPUT = "by_input"
# The most cases whose embeddings are read, on each side of the fold.
SAMPLE_CASES = 1000


@dataclass(frozen=True)
class Familiarity:
    """It holds no patient's data. A model of format 1 has neither field.

    Attributes:
        ranges: The result of `Input.learn_ranges`.
        embeddings: The summary of an input that has no ranges.
        parts: In a mix of inputs, the familiarity of each. `ranges` then lists theirs.
    """

    ranges: dict[str, Any] | None = None
    embeddings: EmbeddingSummary | None = None
    parts: tuple[Familiarity, ...] = ()

    @classmethod
    def of_inputs(cls, parts: Sequence[Familiarity]) -> Familiarity:
        if len(parts) == 1:
            return parts[0]
        return cls({BY_INPUT: [each.ranges for each in parts]}, parts=tuple(parts))

    @classmethod
    def learn(
        cls,
        input: Input,
        values: Values,
        encoder: Encoder,
        fold: Fold,
        embed: Callable[[np.ndarray], Tensor],
    ) -> Self:
        """Summarise the fold's training cases, and set the limits on its validation cases.

        `embed` is asked only for the positions in `sample_of(fold)`.
        """
        ranges = input.learn_ranges(values.select(fold.train), values.select(fold.val), encoder)
        if ranges is not None:
            return cls(ranges=ranges)
        sample = sample_of(fold)
        return cls(embeddings=EmbeddingSummary.fit(embed(sample.train), embed(sample.val)))

    def tensors(self, prefix: str = TENSOR_PREFIX) -> dict[str, Tensor]:
        tensors = prefixed(prefix, self.embeddings._asdict() if self.embeddings else {})
        for index, part in enumerate(self.parts):
            tensors |= part.tensors(f"{prefix}{index}.")
        return tensors

    @classmethod
    def restore(
        cls, ranges: dict[str, Any] | None, tensors: dict[str, Tensor], prefix: str = TENSOR_PREFIX
    ) -> Familiarity:
        """Rebuild it, and take its own tensors out of `tensors`."""
        if ranges and BY_INPUT in ranges:
            by_input = enumerate(ranges[BY_INPUT])
            return cls.of_inputs(
                [cls.restore(own, tensors, f"{prefix}{i}.") for i, own in by_input]
            )
        own = [name for name in tensors if name.startswith(prefix)]
        parts = {name.removeprefix(prefix): tensors.pop(name) for name in own}
        return cls(ranges, EmbeddingSummary(**parts) if parts else None)

    @contextmanager
    def judging(self, input: Input, values: Values, encoder: Encoder) -> Iterator[list[str]]:
        """Yield a list that, once the block has graded the values, has each case's reason or ""."""
        inputs = zip(input.parts(), values.parts(), encoder.parts(), strict=True)
        reasons: list[str] = []
        with ExitStack() as stack:
            by_input = [
                stack.enter_context(part._judging_one(*own))
                for part, own in zip(self.parts or [self], inputs, strict=True)
            ]
            yield reasons
        reasons += [" ".join(filter(None, each)) for each in zip(*by_input, strict=True)]

    @contextmanager
    def _judging_one(self, input: Input, values: Values, encoder: Encoder) -> Iterator[list[str]]:
        try:
            reasons = input.outside_ranges(values, encoder, self.ranges)
        except (ValidationError, KeyError) as error:
            raise StairwiseError(
                "The ranges in this model's model.json were edited. Copy the whole folder again, "
                "or repeat the command that made it."
            ) from error
        if (summary := self.embeddings) is None:
            yield reasons
            return

        def judge(positions: np.ndarray, features: Tensor) -> None:
            embeddings = encoder.per_case(features)
            for position, remoteness in zip(positions, summary.remoteness(embeddings), strict=True):
                if remoteness > 1:
                    times = np.ceil(10 * remoteness) / 10
                    reasons[position] = (
                        f"This {input.noun} is unlike those that the model was trained on: its "
                        f"distance from them is {times:.1f} times the limit."
                    )

        with watching(encoder, judge):
            yield reasons


def sample_of(fold: Fold) -> Fold:
    generator = np.random.default_rng(0)
    sides = (generator.permutation(side)[:SAMPLE_CASES] for side in (fold.train, fold.val))
    return Fold(*map(np.sort, sides))


def unfamiliar_column(reasons: Sequence[str]) -> pd.Series:
    """Make the column of reasons, which is missing for a familiar case."""
    return pd.Series([reason or np.nan for reason in reasons], dtype=object)


def warn_of_unfamiliar(reasons: Sequence[str], noun: str) -> None:
    if given := list(filter(None, reasons)):
        log.warning(
            "Unfamiliar %ss: %d of %d. Do not rely on their grades; the column %s says why. The "
            "first: %s",
            noun,
            len(given),
            len(reasons),
            UNFAMILIAR_COLUMN,
            given[0],
        )
