"""What the learners of neural networks share: their recipe, and their predictor."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from stairwise import _progress
from stairwise._inputs.base import Backbone, Values
from stairwise._inputs.encoder import Encoder
from stairwise._learners.base import Learner, Predictor, Readout
from stairwise._networks.heads import StackedHeads
from stairwise._networks.network import ONE_VIEW, Ensemble, Network, Views
from stairwise._networks.passes import apply
from stairwise._networks.reducer import Reducer
from stairwise._options import TrainingOptions
from stairwise._options.recipe import RECIPE_OPTIONS, NeckShape, Recipe
from stairwise._ordinal.methods import Layout
from stairwise._threads import within_quota

log = logging.getLogger("stairwise")


class Architecture(BaseModel):
    """The stored shape of an ensemble: its networks, and the copies of the heads in each."""

    networks: int = Field(ge=1, le=10_000)
    copies: int = Field(ge=1, le=10_000)
    components: int | None
    neck: NeckShape
    views: Views = ONE_VIEW


@dataclass(frozen=True)
class NetworkPredictor(Predictor):
    ensemble: Ensemble

    @classmethod
    def of(cls, networks: list[Network]) -> Self:
        return cls(networks[0].heads.layout, networks[0].backbone, Ensemble(networks).eval())

    @within_quota()
    def outputs(self, values: Values, device: torch.device) -> np.ndarray:
        source = self.encoder.prepare(values, None)
        for note in source.notes:
            log.warning("%s", note)
        rows = np.arange(source.rows)
        with _progress.task("Grading", len(rows)) as advance:
            return apply(self.ensemble.to(device), source, rows, device, advance).numpy()

    def config(self) -> dict[str, Any]:
        first: Any = self.ensemble[0]
        return Architecture(
            networks=len(self.ensemble),
            copies=first.heads.copies,
            components=first.heads.in_features if first.reducer else None,
            neck=first.heads.neck,
            views=first.views,
        ).model_dump(mode="json")

    def tensors(self) -> dict[str, Tensor]:
        return self.ensemble.state_dict()

    def network(self) -> Network:
        return cast(Network, self.ensemble[0])

    def readout(self) -> Readout | None:
        first: Any = self.ensemble[0]
        if len(self.ensemble) > 1:
            return None
        return Readout(nn.Sequential(first.reducer or nn.Identity(), first.heads), first.views)

    def module(self) -> nn.Module:
        return self.ensemble


@dataclass(frozen=True)
class NeuralLearner(Learner):
    """A learner that puts any method's ordinal head on a network."""

    recipe: Recipe
    neck: NeckShape

    @classmethod
    def configure(cls, backbone: Backbone, name: str, options: TrainingOptions) -> Self:
        return cls(backbone.recipe.overridden(options, name), backbone.neck)

    def key(self) -> dict[str, Any]:
        recipe = asdict(self.recipe)
        return {name: value for name, value in recipe.items() if value or name in RECIPE_OPTIONS}

    @property
    def views(self) -> Views:
        return Views(mirror=self.recipe.mirror, zoom=self.recipe.zoom)

    def _describe_views(self) -> list[str]:
        if self.views == ONE_VIEW:
            return []
        views = "each image and its mirror image"
        if self.views.zoom:
            mirrors = ", and their mirror images" if self.views.mirror else ""
            views = f"each image and its centre at the mean area of the training crops{mirrors}"
        return [f"In validation, testing and grading, outputs were averaged over {views}."]

    def _describe_head(self) -> str:
        neck = self.neck
        parts = []
        if neck.input_dropout:
            parts.append(f"dropout of {neck.input_dropout:g} on its input")
        for width in neck.hidden:
            dropout = f" with dropout of {neck.dropout:g}" if neck.dropout else ""
            parts.append(f"a layer of {width} ReLU units{dropout}")
        parts.append("a linear output layer")
        shortcut = ", which also read the input directly" if neck.linear_path else ""
        return f"The head consisted of {', then '.join(parts)}{shortcut}."

    @classmethod
    def restore(
        cls,
        layout: Layout,
        new_encoder: Callable[[], Encoder],
        config: dict[str, Any],
        tensors: dict[str, Tensor],
    ) -> Predictor:
        shape = Architecture.model_validate(config)
        networks = []
        for _ in range(shape.networks):
            encoder = new_encoder()
            reducer = Reducer(encoder.width, shape.components) if shape.components else None
            width = shape.components or encoder.width
            heads = StackedHeads(shape.copies, width, shape.neck, layout)
            networks.append(Network(encoder, reducer, heads, shape.views))
        predictor = NetworkPredictor.of(networks)
        predictor.ensemble.load_state_dict(tensors)
        return predictor


def weight_bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())
