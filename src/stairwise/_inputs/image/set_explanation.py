"""Explain a case of several images: the weight of each, and a heat map of the strongest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import cast

import numpy as np
from torch import Tensor, nn

from stairwise._inputs.attention import AttentionPool
from stairwise._inputs.base import Values
from stairwise._inputs.evidence import Evidence, Member, Members
from stairwise._inputs.explanation import Explainer, Scorer
from stairwise._inputs.image.explanation import ImageExplainer
from stairwise._inputs.image.sets import ImageSets
from stairwise._inputs.image.values import ImageValues

METHOD = (
    "An image's weight is the expected rank that it would give alone, less that of the whole case. "
    "Its attention is its share in what the networks pool. The heat map is of the image that "
    "alone gives the highest rank."
)


@dataclass(frozen=True)
class SetExplainer(Explainer):
    images: ImageExplainer

    def explain(self, values: Values, scorer: Scorer) -> Iterator[list[Evidence]]:
        for position in range(len(values)):
            yield self._explain_case(cast(ImageSets, values.select(np.array([position]))), scorer)

    def _explain_case(self, case: ImageSets, scorer: Scorer) -> list[Evidence]:
        images, roles = case.images, case.members.roles
        whole, attention = _ranks_and_attention(case, scorer)
        alone = scorer.ranks(case.singly(images, roles))
        members = [
            Member(images.name(index), case.views[role] if len(case.views) > 1 else "", share)
            for index, (role, share) in enumerate(zip(roles, attention.tolist(), strict=True))
        ]
        strongest = alone.sum(axis=1).argmax()

        def as_cases(copies: Values) -> ImageSets:
            return case.singly(cast(ImageValues, copies), np.full(len(copies), roles[strongest]))

        of_one_image = Scorer(
            lambda copies: scorer.ranks(as_cases(copies)),
            scorer.network,
            lambda copies: scorer.traced_ranks(as_cases(copies)),
        )
        (heat_maps,) = self.images.explain(images.select(np.array([strongest])), of_one_image)
        return [Members((alone - whole).T, METHOD, members), *heat_maps]


def _ranks_and_attention(case: ImageSets, scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
    """Average the attention of all networks. A model that has none pools its images evenly."""
    shares: list[np.ndarray] = []

    def record(module: nn.Module, scores: object, attention: Tensor) -> None:
        shares.append(attention.detach().float().mean(dim=0).flatten().cpu().numpy())

    with ExitStack() as hooks:
        for module in scorer.network.modules() if scorer.network else ():
            if isinstance(module, AttentionPool):
                hooks.enter_context(module.softmax.register_forward_hook(record))
        ranks = scorer.ranks(case)
    count = len(case.images)
    return ranks, np.mean(shares, axis=0) if shares else np.full(count, 1 / count)
