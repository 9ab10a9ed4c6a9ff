"""What runs start from: pretrained weights, preprocessing fitted to the data, or a saved model."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stairwise._cases.description import MISSING_LEVEL
from stairwise._cases.placement import GONE
from stairwise._cases.splits import SIDES, Partition
from stairwise._errors import StairwiseError
from stairwise._inputs.base import Backbone, Head, Input, Values
from stairwise._inputs.pretrained import is_model
from stairwise._learners.base import Job
from stairwise._learners.layers import Network
from stairwise._learners.neural import NetworkPredictor
from stairwise._learners.tensors import digest, write_tensors
from stairwise._model.grader import Grader
from stairwise._model.history import History, own_scores
from stairwise._model.known_cases import AS_JSON, InputHashes, KnownCases, recall
from stairwise._model.known_ids import KnownIds
from stairwise._model.store import load_model, trained_with
from stairwise._options import Mode
from stairwise._study.data import StudyData
from stairwise._study.plan import Run
from stairwise._study.saved import KNOWN_CASES, MODEL, Saved, read_placement, record_path
from stairwise._study.settings import is_study

log = logging.getLogger("stairwise")


@dataclass(frozen=True)
class Start:
    """One backbone, in one mode, loaded for a study's data.

    Attributes:
        backbones: By outer fold. A pretrained backbone serves them all.
        parent: The saved model that it was taken from, if any.
        is_drawn: Whether its weights are random, and so follow from the seed.
    """

    backbones: dict[int, Backbone]
    parent: Grader | None
    is_drawn: bool

    @classmethod
    def load(cls, run: Run, source: str, module: nn.Module | None, data: StudyData) -> Start:
        input, values = data.options.inputs.of_kind(run.input), data.cases.inputs[run.input]
        parent = open_model(Path(source)) if is_model(source) else None

        def backbone(partition: Partition) -> Backbone:
            used = partition.with_share(run.share, data.cases.groups, run.seed)
            training = values.select(used.fitting)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(run.seed)
                if module is not None:
                    return input.own_backbone(module, training, run.mode)
                if parent:
                    return _continued_backbone(parent, source, input, training, run.mode)
                fresh = input.backbone(source, training, run.mode)
            # Only the recipe of --preset paper, or of a repeated study, names a stem.
            if run.mode == "finetune" and input.pretrained and "stem" not in run.recipe:
                fresh.encoder.item_encoder().keep_response()
            return fresh

        shared = backbone(data.partitions[0]) if input.pretrained else None
        backbones = {each.outer: shared or backbone(each) for each in data.partitions}
        return cls(backbones, parent, not input.pretrained and parent is None and module is None)

    @property
    def first(self) -> Backbone:
        """The backbone whose recipe all partitions follow, so that one describes the study."""
        return next(iter(self.backbones.values()))

    @property
    def final(self) -> Backbone:
        """The backbone of the last partition, whose trainings make the saved model."""
        return next(reversed(self.backbones.values()))

    @cached_property
    def weights(self) -> str:
        """A hash of the weights, since published ones can change.

        Random ones are left out, as their last digits depend on the processor and its threads.
        """
        return digest({} if self.is_drawn else self.final.encoder.state_dict(), None)

    def write(self, job: Job) -> None:
        """Write what a job starts from, unless it is there."""
        backbone = self.backbones[job.partition.outer]
        if (head := backbone.head) and not job.start.head().exists():
            write_tensors(job.start.head(), head.weights, [head.method, head.num_levels])
        if not job.encoder_file.exists():
            write_tensors(job.encoder_file, backbone.encoder.state_dict(), backbone.encoder.config)


def open_model(folder: Path, module: nn.Module | None = None) -> Grader:
    """Load a model with what the study around it, if any, knows of its training."""
    grader, study = load_model(folder, module), folder.resolve().parent
    if folder.resolve().name != MODEL or not is_study(study) or recall(grader.checksum):
        return grader
    try:
        saved = Saved.open(study)
        if saved.summary.data not in ({}, trained_with(folder).get("data")):
            return grader
        history = grader.history if grader.history.level_counts else _history(grader, saved)
        return replace(grader, history=history, known_cases=_known_cases(grader, saved))
    except ValueError as error:
        log.warning("The study around this model is damaged, and is not used: %s", error)
        return grader


def _known_cases(grader: Grader, saved: Saved) -> KnownCases:
    """Read a study's training cases. Before format 3, its split had the ids, apart from hashes."""
    (sheet,), path = grader.known_cases, record_path(saved.folder, KNOWN_CASES)
    if path.is_file():
        if (content := path.read_bytes()).startswith(b"["):
            return AS_JSON.validate_json(content)
        sheet = sheet.model_copy(update={"inputs": [InputHashes.model_validate_json(content)]})
    if sheet.has_ids and (placement := read_placement(saved.folder)) is not None:
        is_trained = (placement["side"] != SIDES.index("test")) | saved.options.split.tests_all
        own = placement[is_trained & (placement["row"] != GONE)]
        # With nothing known of these patients but their ids, equal ids count as equal patients.
        ids = KnownIds.of(own["group"].to_numpy(), {}).model_copy(update={"numbering": None})
        sheet = sheet.model_copy(update={"ids": ids})
    return (sheet,)


def _history(grader: Grader, saved: Saved) -> History:
    """A model of format 1 holds no figures of its own, but its study does."""
    counts = saved.table("levels")
    counts = counts[counts["level"] != MISSING_LEVEL]
    trained = (counts["train"] + counts["val"]).groupby(counts["target"]).agg(list).to_dict()
    scores = own_scores(saved.table("results"))
    return grader.history.model_copy(update={"level_counts": trained, "scores": scores})


def continuing_defaults(
    folder: str, kinds: Sequence[type[Input]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that follow from a saved model, and the `config` of its encoder.

    It goes on as it was built, gently.
    """
    if len(kinds) > 1:
        raise StairwiseError(
            f"--backbone {folder} is a stairwise model, which trains on with one kind of input "
            "only. Name a pretrained network, or use `stairwise recalibrate`."
        )
    (cls,), grader = kinds, load_model(Path(folder))
    model = f"--backbone {folder} is a stairwise model of {'+'.join(grader.inputs.kinds)} input"
    if grader.inputs.kinds != [cls.kind]:
        raise StairwiseError(f"{model}, so it cannot be trained on {cls.kind} input.")
    network = _network(grader, folder)
    if "finetune" not in cls.modes:
        raise StairwiseError(
            f"{model}, which trains in moments. Train anew on both sites' rows, or use "
            "`stairwise recalibrate`."
        )
    config, leaves = network.backbone.config, grader.predictor.leaves()
    own = cls.continuing_options(config)
    own |= grader.inputs.first.model_dump(include=set(cls.fixed_options), exclude_none=True)
    if any(isinstance(leaf, NetworkPredictor) and leaf.views.mirror for leaf in leaves):
        own["flip"] = True
    return {"mode": "finetune", "methods": [network.heads.layout.method.spec], **own}, config


def _continued_backbone(
    parent: Grader, folder: str, input: Input, training: Values, mode: Mode
) -> Backbone:
    """Start from the model's first member: its encoder and, in fine-tuning, its head too."""
    network = _network(parent, folder)
    backbone = input.continued_backbone(copy.deepcopy(network.backbone), training, mode)
    origin = f"A stairwise model that was trained on other data, on {parent.history.backbone}"
    if mode == "frozen":
        log.info("With --mode frozen only the backbone of %s is used, and not its head.", folder)
        return replace(backbone, about=f"{origin}. Its backbone was frozen, under new heads.")
    heads = network.heads
    weights = {f"heads.{name}": tensor[:1] for name, tensor in heads.state_dict().items()}
    if network.reducer:
        weights |= {f"reducer.{name}": each for name, each in network.reducer.state_dict().items()}
    return replace(
        backbone,
        about=f"{origin}. Training went on from the weights of its first fold, head included. "
        "Under another method or scale, the last layer starts anew.",
        neck=replace(heads.neck, dropout=0.0, input_dropout=0.0),
        head=Head(heads.layout.method.spec, heads.layout.num_levels, weights),
    )


def _network(grader: Grader, folder: str) -> Network:
    for leaf in grader.predictor.leaves():
        if isinstance(leaf, NetworkPredictor):
            return leaf.network
    raise StairwiseError(
        f"--backbone {folder} is a stairwise model, but not a neural network, so it cannot be "
        "trained further. Use `stairwise recalibrate`."
    )
