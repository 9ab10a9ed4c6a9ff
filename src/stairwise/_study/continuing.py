"""Train on from a saved model, which --backbone names by its folder."""

from __future__ import annotations

import copy
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from stairwise._cohort.cohort import Cohort
from stairwise._errors import StairwiseError
from stairwise._evaluation.cautions import NOT_INDEPENDENT
from stairwise._inputs.base import Backbone, Head, Input, Values
from stairwise._learners.base import Predictor
from stairwise._model.folder import load_model
from stairwise._model.grader import Grader
from stairwise._model.overlap import find_overlap
from stairwise._networks.network import Network
from stairwise._options import Mode
from stairwise._study.saved import TRAINED_MODEL

log = logging.getLogger("stairwise")


def continuing_defaults(folder: str, input_class: type[Input]) -> dict[str, Any]:
    """Return the options that follow from the model: it goes on as it was built, gently."""
    grader = load_model(Path(folder))
    if type(grader.input) is not input_class:
        raise StairwiseError(
            f"--backbone {folder} is a stairwise model of {grader.input.kind} input, so it cannot "
            f"be trained on {input_class.kind} input."
        )
    network = _network(grader.predictor, folder)
    if "finetune" not in input_class.modes:
        raise StairwiseError(
            f"--backbone {folder} is a stairwise model of {grader.input.kind} input, which trains "
            "in moments. Train anew on both sites' rows, or use `stairwise recalibrate`."
        )
    method = network.heads.layout.method.spec
    own = input_class.continuing_options(network.backbone.config)
    return {"mode": "finetune", "methods": [method], **own}


def continued_backbone(
    parent: Grader, folder: str, input: Input, training: Values, mode: Mode
) -> Backbone:
    """Start from the model's first member: its encoder and, in fine-tuning, its head too."""
    network = _network(parent.predictor, folder)
    backbone = input.continued_backbone(copy.deepcopy(network.backbone), training, mode)
    origin = f"{TRAINED_MODEL}, on {parent.history.backbone}"
    if mode == "frozen":
        log.info("With --mode frozen only the backbone of %s is used, and not its head.", folder)
        return replace(backbone, about=f"{origin}. Its backbone was frozen, under new heads.")
    heads = network.heads
    weights = {f"heads.{name}": tensor[:1] for name, tensor in heads.state_dict().items()}
    if network.reducer:
        weights |= {f"reducer.{name}": each for name, each in network.reducer.state_dict().items()}
    return replace(
        backbone,
        about=f"{origin}. Training went on from the weights of its first fold, head included.",
        neck=replace(heads.neck, dropout=0.0, input_dropout=0.0),
        head=Head(heads.layout.method.spec, heads.layout.num_levels, weights),
    )


def overlap_warnings(parent: Grader, folder: str, test: Cohort, *, is_grouped: bool) -> list[str]:
    """Warn if the model has seen this study's test cases, which then cannot test it."""
    overlap = find_overlap(parent, Path(folder), test.values, test.groups if is_grouped else None)
    if not len(overlap.cases):
        return []
    return [
        f"{NOT_INDEPENDENT} The model given as --backbone was trained on "
        f"{len(overlap.cases):,} of the {len(test):,} test cases."
    ]


def _network(predictor: Predictor, folder: str) -> Network:
    network = predictor.network()
    if network is None:
        raise StairwiseError(
            f"--backbone {folder} is a stairwise model, but not a neural network, so it cannot be "
            "trained further. Use `stairwise recalibrate`."
        )
    return network
