"""From the data and the user's settings to resolved settings, starting backbones and jobs."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, cast

import torch
from torch import nn

from stairwise._cache import cache_root
from stairwise._cohort.cohort import Dataset
from stairwise._cohort.splits import Partition
from stairwise._errors import StairwiseError
from stairwise._inputs.encoder import Backbone, Recipe
from stairwise._inputs.image.values import ImageInputs
from stairwise._inputs.pretrained import public_name
from stairwise._inputs.registry import DEFAULT_BACKBONES, backbone_class
from stairwise._networks.passes import choose_device
from stairwise._networks.tensors import digest, write_tensors
from stairwise._options import Settings
from stairwise._ordinal.methods import Layout, Method, method_to_json
from stairwise._study.jobs import Job, Start
from stairwise._study.workspace import Workspace

log = logging.getLogger("stairwise")

# These say where the data is or how the work is spread out, and may differ when it is resumed.
FREE_SETTINGS = {
    *("root", "events", "worksheet", "encoding", "decimal", "date_order"),
    *("methods", "device", "workers", "scheduler", "cache", "gallery"),
}


@dataclass(frozen=True)
class Plan:
    """`backbones` are keyed by name and outer fold, which is None where one serves them all."""

    workspace: Workspace
    dataset: Dataset
    methods: tuple[Method, ...]
    backbones: dict[tuple[str, int | None], Backbone]
    modules: Mapping[str, nn.Module]

    @property
    def settings(self) -> Settings:
        return self.dataset.settings

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.backbones))

    def final_backbone(self, name: str) -> Backbone:
        """That of the last partition, whose trainings make the saved model."""
        return self.backbones[self._key(name, self.dataset.partitions[-1].outer)]

    def with_methods(self, methods: tuple[Method, ...]) -> Plan:
        settings = self.settings.model_copy(update={"methods": tuple(m.spec for m in methods)})
        return replace(self, methods=methods, dataset=replace(self.dataset, settings=settings))

    def record(self, command: str) -> dict[str, Any]:
        """What must be the same for earlier trainings to count. It holds no path."""
        settings = self.settings.model_dump(mode="json", exclude=FREE_SETTINGS)
        data = dict(self.dataset.fingerprint)
        # Fitted preprocessing follows from the data. Pretrained weights can change by themselves.
        for (name, outer), backbone in self.backbones.items():
            if outer is None:
                data[f"weights of {name}"] = digest(backbone.state_dict(), None)
        methods = {}
        for method in self.methods:
            definition = method_to_json(method, self.dataset.num_levels)
            methods[method.spec] = hashlib.sha256(json.dumps(definition).encode()).hexdigest()
        settings["backbone"] = self.names
        return {"command": command, "settings": settings, "data": data, "methods": methods}

    def write_starts(self) -> None:
        for key, backbone in self.backbones.items():
            if not (path := self.workspace.start(*key)).exists():
                write_tensors(path, backbone.state_dict(), backbone.config)

    def jobs(self, name: str, partition: Partition, methods: tuple[Method, ...]) -> list[Job]:
        """The jobs that train these methods in one outer fold, whether finished or not."""
        key = self._key(name, partition.outer)
        backbone, path = self.backbones[key], self.workspace.start(*key)
        start = Start(name, path, backbone.recipe, backbone.neck, self.modules.get(name))
        data = self.dataset
        layouts = tuple(Layout(method, data.num_levels) for method in methods)
        job = Job(self.workspace, self.settings, data.inputs, data.ranks, start, partition, layouts)
        if backbone.neck:
            return [job]
        members = range(len(partition.folds) * self.settings.repeats)
        return [replace(job, layouts=(one,), member=m) for one in layouts for m in members]

    def pending(self) -> Iterator[Job]:
        for name in self.names:
            cached = self.settings.pretrained and name not in self.modules
            for partition in self.dataset.partitions:
                for job in self.jobs(name, partition, self.methods):
                    left = tuple(one for one in job.layouts if not job.path(one).exists())
                    if left and cached and job.member is None:
                        yield replace(job, layouts=())
                        cached = False
                    if left:
                        yield replace(job, layouts=left)

    def _key(self, name: str, outer: int) -> tuple[str, int | None]:
        return (name, None) if (name, None) in self.backbones else (name, outer)


def with_defaults(settings: Settings) -> Settings:
    """Fill in mode, backbone and cache. Tables and series each have one way to be trained."""
    mode = {"table": "frozen", "series": "finetune"}.get(settings.kind, settings.mode or "frozen")
    if settings.kind == "series" and settings.mode == "frozen":
        raise StairwiseError("GRU-D has no pretrained weights to freeze. Leave --mode out.")
    backbone = tuple(dict.fromkeys(settings.backbone)) or (DEFAULT_BACKBONES[settings.kind],)
    return settings.model_copy(
        update={"mode": mode, "backbone": backbone, "cache": cache_root(settings.cache)}
    )


def make_plan(
    workspace: Workspace,
    dataset: Dataset,
    methods: tuple[Method, ...],
    modules: Mapping[str, nn.Module],
) -> Plan:
    """Start the backbones, and settle every setting that the user left to them."""
    settings = with_defaults(dataset.settings)
    if not settings.scheduler:
        choose_device(settings.device)
    if settings.kind == "image" and not settings.channels:
        colour = cast(ImageInputs, dataset.inputs).colour[dataset.partitions[0].fitting].any()
        settings = settings.model_copy(update={"channels": 3 if colour else 1})
    names = {public_name(given): given for given in settings.backbone}
    if len(names) < len(settings.backbone):
        raise StairwiseError("Two --backbone folders have the same name. Rename one.")
    for name in settings.lr.keys() - names.keys() if isinstance(settings.lr, dict) else ():
        log.warning("The lr table names %r, which is not a backbone of this study.", name)

    backbones: dict[tuple[str, int | None], Backbone] = {}
    for name, given in names.items():
        for partition in dataset.partitions[: 1 if settings.pretrained else None]:
            backbone = _start(given, modules.get(name), settings, dataset, partition)
            # All outer folds follow the first one's recipe, which is the one written down.
            earlier = next((b for (other, _), b in backbones.items() if other == name), backbone)
            backbone.recipe = _overridden(earlier.recipe, settings, name)
            backbones[name, None if settings.pretrained else partition.outer] = backbone

    rates = {name: backbone.recipe.lr for (name, _), backbone in backbones.items()}
    recipe = next(iter(backbones.values())).recipe
    settings = settings.model_copy(update=asdict(recipe) | {"lr": rates})
    plan = Plan(workspace, replace(dataset, settings=settings), methods, backbones, modules)
    return plan.with_methods(methods)


def _start(
    name: str, module: nn.Module | None, settings: Settings, dataset: Dataset, partition: Partition
) -> Backbone:
    training = dataset.inputs.select(partition.fitting)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        if module is None:
            return backbone_class(settings.kind).start(name, settings, training)
        if settings.kind != "image":
            raise StairwiseError(
                "Your own module can be the backbone for images only. For other input, put "
                "stairwise.torch.OrdinalHead on it, or pass its features as a table."
            )
        from stairwise._inputs.image.encoder import ImageBackbone

        return ImageBackbone.start_from(module, settings, training)


def _overridden(recipe: Recipe, settings: Settings, name: str) -> Recipe:
    given = {field.name: getattr(settings, field.name) for field in fields(Recipe)}
    if isinstance(settings.lr, dict):
        given["lr"] = settings.lr.get(name)
    return replace(recipe, **{key: value for key, value in given.items() if value is not None})
