"""Recognise the cases that a model was trained on, since a score on those is a false one."""

from __future__ import annotations

import base64
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stairwise._inputs.base import Values

HASH_BYTES = 6
# Matches count as an overlap if they exceed those expected by chance by this many SDs.
CHANCE_SDS = 4


class KnownCases(BaseModel):
    """Short hashes of training inputs.

    Attributes:
        hashes: The sorted hashes, joined and in base 64.
        chance: The probability that a new case has one of these inputs by coincidence, as rows of
            a few coarse columns or stock phrases do.
    """

    model_config = ConfigDict(frozen=True)

    hashes: str = Field(pattern=r"^([A-Za-z0-9+/]{8})*$")
    chance: float = Field(default=0.0, ge=0, le=1)

    @classmethod
    def of(cls, values: Values, trained: np.ndarray) -> KnownCases | None:
        """Hash the values at the positions `trained`, if their kind has fingerprints.

        Unless equal inputs are always one case, as equal images are, only those that occur once
        are kept. Their chance of recurring is the Good-Turing estimate.
        """
        hashes = [each[:HASH_BYTES] for each in values.fingerprints()]
        if not hashes:
            return None
        kept = {hashes[position] for position in trained} - {b""}
        if values.identities() is not None:
            return cls(hashes=_encode(kept))
        counts = Counter(filter(None, hashes))
        pairs = max(list(counts.values()).count(2), int(values.may_coincide()))
        chance = min(2 * pairs / len(hashes) * len(trained) / len(hashes), 1)
        return cls(hashes=_encode({each for each in kept if counts[each] == 1}), chance=chance)

    def union(self, other: KnownCases | None) -> KnownCases:
        if other is None:
            return self
        hashes = _encode(self._decode() | other._decode())
        return KnownCases(hashes=hashes, chance=min(self.chance + other.chance, 1))

    def find(self, fingerprints: Sequence[bytes]) -> np.ndarray:
        """Mark the cases that were trained on, or none if chance explains the matches."""
        known = self._decode()
        matches = np.array([each[:HASH_BYTES] in known for each in fingerprints], dtype=bool)
        expected = self.chance * len(matches)
        spread = math.sqrt(expected * (1 - self.chance))
        return matches & (matches.sum() > expected + CHANCE_SDS * spread)

    def _decode(self) -> set[bytes]:
        joined = base64.b64decode(self.hashes)
        return {joined[start : start + HASH_BYTES] for start in range(0, len(joined), HASH_BYTES)}


def _encode(hashes: set[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(hashes))).decode()
