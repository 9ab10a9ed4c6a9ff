"""Cases that have several images: views, the rows of a bag, or the slices of a volume."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from stairwise._inputs.base import Preview, Values
from stairwise._inputs.image.values import ImageValues
from stairwise._inputs.membership import Membership


@dataclass(frozen=True, eq=False)
class ImageSets(Values):
    """All images, and the case that each belongs to. `views` names their roles."""

    images: ImageValues
    members: Membership
    views: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.members.counts)

    def membership(self) -> Membership:
        return self.members

    def items(self) -> ImageValues:
        return self.images

    @property
    def has_volumes(self) -> bool:
        return any(map(self.images.slice_of, range(len(self.images))))

    def select(self, rows: np.ndarray) -> Self:
        images = self.images.select(self.members.items(rows))
        return replace(self, images=images, members=self.members.select(rows))

    def singly(self, images: ImageValues, roles: np.ndarray) -> Self:
        """Make a case of each of these images."""
        return replace(self, images=images, members=Membership(np.ones(len(images), int), roles))

    def digest(self) -> str:
        layout = np.concatenate([self.members.counts, self.members.roles]).astype("<i8")
        return hashlib.sha256(self.images.digest().encode() + layout.tobytes()).hexdigest()

    def identities(self) -> np.ndarray:
        """Cases that share any image count as copies. A blank image says nothing of its case."""
        is_telling = ~self.images.facts["constant"]
        cases, images = self._owners()[is_telling], self.images.identities()[is_telling]
        nodes = len(self) + len(self.images)
        links = sparse.coo_array((np.ones(len(cases)), (cases, len(self) + images)), (nodes, nodes))
        components = sparse.csgraph.connected_components(links, directed=False)[1]
        return np.where(self.members.counts > 0, components[: len(self)], -1)

    def fingerprints(self) -> list[bytes]:
        """The least hash among a case's images does not depend on their order."""
        least: dict[int, bytes] = {}
        hashes, is_blank = self.images.fingerprints(), self.images.facts["constant"]
        for case, own, blank in zip(self._owners().tolist(), hashes, is_blank, strict=True):
            if not blank:
                least[case] = min(least.get(case, own), own)
        return [least.get(case, b"") for case in range(len(self))]

    def blank_warnings(self) -> list[str]:
        telling = np.bincount(self._owners(), ~self.images.facts["constant"], len(self))
        if blank := np.count_nonzero((telling == 0) & (self.members.counts > 0)):
            return [
                f"In {blank:,} cases, every image is all one shade, so their grades mean nothing. "
                "Check how they were exported, and any window."
            ]
        return []

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        warnings = self.blank_warnings()
        if repeats := len(self) - len(np.unique(self.identities())):
            warnings.append(
                f"Cases that share an image with another: {repeats:,}. They stay on one side of "
                "every split."
            )
        for role, view in enumerate(self.views):
            present = len(np.unique(self._owners()[self.members.roles == role]))
            if present < len(self):
                warnings.append(
                    f"{len(self) - present:,} of {len(self):,} cases lack the view {view!r}. If "
                    "the grade decided whether it was taken, its absence gives the grade away."
                )
        return warnings + self.images.format_warnings()

    def preview(self, position: int) -> Preview:
        """Show the middle image, which in a volume is the likeliest to hold the finding."""
        items = self.members.items(np.array([position]))
        return self.images.preview(items[(len(items) - 1) // 2])

    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.members.counts)
