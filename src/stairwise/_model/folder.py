"""The model folder: `model.json` and `weights.safetensors`, and nothing that could run."""

from __future__ import annotations

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator
from safetensors.torch import load
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._files import atomic, write_text
from stairwise._inputs.registry import input_class
from stairwise._learners.registry import learner_class
from stairwise._model.familiarity import Familiarity
from stairwise._model.format1 import migrate_manifest
from stairwise._model.grader import Grader
from stairwise._model.history import History
from stairwise._networks.tensors import serialise
from stairwise._options import SheetOptions
from stairwise._ordinal.decision_rules import DecisionRules
from stairwise._ordinal.methods import Layout, method_from_json, method_to_json
from stairwise._ordinal.operating_point import OperatingPoint
from stairwise._ordinal.scale import Scale

FORMAT = 2
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"


class _Input(BaseModel):
    kind: str
    options: dict[str, Any]


class _Target(BaseModel):
    name: str
    levels: tuple[str, ...]
    decision: dict[str, Any]
    operating_point: OperatingPoint | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.operating_point and self.operating_point.rank >= len(self.levels):
            raise ValueError("the operating point is not on the scale")
        return self


class _Manifest(BaseModel):
    format: int
    stairwise: str
    method: dict[str, Any]
    decoder: str
    targets: list[_Target] = Field(min_length=1)
    input: _Input
    sheet: SheetOptions
    learner: str
    predictor: dict[str, Any]
    weights_sha256: str
    trained_with: dict[str, Any]
    history: History
    ranges: dict[str, Any] | None = None
    encoder: dict[str, Any]


def save_model(grader: Grader, folder: Path, *, trained_with: dict[str, Any]) -> None:
    """Write the manifest last, so that a folder which has one is complete."""
    input, predictor, layout = grader.input, grader.predictor, grader.predictor.layout
    weights = serialise(predictor.tensors() | grader.familiarity.tensors())
    not_stored = {*input.path_options, *input.encoder_options}
    manifest = _Manifest(
        format=FORMAT,
        stairwise=version("stairwise"),
        method=method_to_json(layout.method, layout.num_levels),
        decoder=grader.decoder,
        targets=[
            _Target(
                name=name,
                levels=scale.levels,
                decision=grader.decisions[name].to_json(),
                operating_point=grader.operating_points.get(name),
            )
            for name, scale in grader.scales.items()
        ],
        input=_Input(kind=input.kind, options=input.model_dump(mode="json", exclude=not_stored)),
        sheet=grader.sheet_options.replace(worksheet=None, encoding=None),
        learner=grader.learner,
        predictor=predictor.config(),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        trained_with=trained_with,
        history=grader.history,
        ranges=grader.familiarity.ranges,
        encoder=predictor.encoder.config,
    )
    with atomic(folder / WEIGHTS) as scratch:
        scratch.write_bytes(weights)
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=1) + "\n")


def trained_with(folder: Path) -> dict[str, Any]:
    return _read_manifest(folder).trained_with


def load_model(folder: Path, module: nn.Module | None = None) -> Grader:
    manifest = _read_manifest(folder)
    weights = _read_inside(folder, WEIGHTS)
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise _damaged(folder, f"{WEIGHTS} is not the file that was saved")
    try:
        return _build(manifest, load(weights), module)
    except StairwiseError as error:
        raise StairwiseError(f"The model in {folder} cannot be opened. {error}") from error
    except Exception as error:
        raise _damaged(
            folder, f"{MANIFEST} does not describe its weights ({error!r:.200})"
        ) from error


def _build(manifest: _Manifest, tensors: dict[str, Tensor], module: nn.Module | None) -> Grader:
    input = input_class(manifest.input.kind).of(**manifest.input.options)
    method = method_from_json(manifest.method)
    familiarity = Familiarity.restore(manifest.ranges, tensors)
    predictor = learner_class(manifest.learner).restore(
        Layout(method, tuple(len(target.levels) for target in manifest.targets)),
        lambda config=manifest.encoder: input.restore(config, module),
        manifest.predictor,
        tensors,
    )
    scales = {target.name: Scale(target.levels) for target in manifest.targets}
    decisions = {
        target.name: DecisionRules.from_json(target.decision, method, len(target.levels))
        for target in manifest.targets
    }
    return Grader(
        input=input,
        sheet_options=manifest.sheet,
        learner=manifest.learner,
        predictor=predictor,
        scales=scales,
        decisions=decisions,
        decoder=manifest.decoder,
        operating_points={
            target.name: point for target in manifest.targets if (point := target.operating_point)
        },
        history=manifest.history,
        familiarity=familiarity,
    )


def _read_manifest(folder: Path) -> _Manifest:
    if not (folder / MANIFEST).exists():
        inner = folder / "model"
        hint = f"Did you mean {inner}?" if inner.is_dir() else "`compare` and `fit` make one."
        raise StairwiseError(f"{folder} is not a model folder: it has no {MANIFEST}. {hint}")
    text = _read_inside(folder, MANIFEST)
    try:
        stored = json.loads(text)
        if stored["format"] == 1:
            stored = migrate_manifest(stored)
        if stored["format"] <= FORMAT:
            return _Manifest.model_validate(stored)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is cut short or was edited") from error
    raise StairwiseError(
        f"The model in {folder} has format {stored['format']}, and this stairwise reads up to "
        f"format {FORMAT}. Upgrade stairwise."
    )


def _read_inside(folder: Path, name: str) -> bytes:
    path = folder / name
    if not path.is_file():
        raise _damaged(folder, f"{name} is missing")
    if not path.resolve().is_relative_to(folder.resolve()):
        raise _damaged(folder, f"{name} is a link that leads out of the folder")
    return path.read_bytes()


def _damaged(folder: Path, how: str) -> StairwiseError:
    return StairwiseError(
        f"The model in {folder} is damaged: {how}. Copy the whole folder again, or repeat the "
        "command that made it."
    )
