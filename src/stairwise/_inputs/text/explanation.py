"""Explain a text by its words: leave each one out, and grade the text again."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from stairwise._inputs.base import Values
from stairwise._inputs.evidence import Evidence, Words
from stairwise._inputs.explanation import Explainer, Scorer, ablation_effects
from stairwise._inputs.text.values import TextValues

if TYPE_CHECKING:
    from stairwise._inputs.text.encoder import TextEncoder

# Each part costs one pass over the text, so a longer text is explained by runs of words.
MOST_PARTS = 64
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
METHOD = (
    "Each weight is how far the expected rank falls when a word is left out. A text of more than "
    f"{MOST_PARTS} words is divided into runs of words."
)


@dataclass(frozen=True)
class TextExplainer(Explainer):
    encoder: TextEncoder

    def explain(self, values: Values, scorer: Scorer) -> Iterator[list[Evidence]]:
        for text in cast(TextValues, values).texts:
            yield [self._words(text, scorer)]

    def _words(self, text: str, scorer: Scorer) -> Words:
        # Without this cut, leaving a word out would pull in one that the model never read.
        read = text[: self._characters_read(text)]
        spans = divide(read)

        def ranks(kept: np.ndarray) -> np.ndarray:
            return scorer.ranks(TextValues(tuple(_keep(read, spans, flags) for flags in kept)))

        return Words(ablation_effects(ranks, len(spans)), METHOD, text, spans)

    def _characters_read(self, text: str) -> int:
        tokenizer, config = self.encoder.tokenizer, self.encoder.config
        room = config["length"] - tokenizer.num_special_tokens_to_add(False)
        cased = text.lower() if config["lower_case"] else text
        offsets = tokenizer.encode(cased, add_special_tokens=False).offsets
        return offsets[room - 1][1] if len(offsets) > room else len(text)


def divide(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word or, in a long text, of each run of words.

    >>> divide("no  effusion")
    [(0, 2), (4, 12)]
    """
    words = [match.span() for match in WORD.finditer(text)]
    length = max(math.ceil(len(words) / MOST_PARTS), 1)
    runs = [words[start : start + length] for start in range(0, len(words), length)]
    return [(run[0][0], run[-1][1]) for run in runs]


def _keep(text: str, spans: list[tuple[int, int]], kept: np.ndarray) -> str:
    """Join the kept parts, each with the spacing before it."""
    pieces, previous_end = [], 0
    for (_, end), keep in zip(spans, kept, strict=True):
        if keep:
            pieces.append(text[previous_end:end])
        previous_end = end
    return "".join(pieces).strip()
