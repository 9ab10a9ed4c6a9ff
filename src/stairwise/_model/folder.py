"""The model folder: `model.json` and `weights.safetensors`, and nothing that could run."""

from __future__ import annotations

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from safetensors.torch import load
from torch import nn

from stairwise._errors import StairwiseError
from stairwise._files import atomic, write_text
from stairwise._inputs.encoder import NeckShape
from stairwise._inputs.registry import restore_backbone
from stairwise._model.parts import Parts
from stairwise._networks.heads import StackedHeads
from stairwise._networks.network import Network
from stairwise._networks.reducer import Reducer
from stairwise._networks.tensors import serialise
from stairwise._options import InputOptions
from stairwise._ordinal.decision import Decision
from stairwise._ordinal.methods import Layout, method_from_json, method_to_json
from stairwise._ordinal.scale import Scale

FORMAT = 1
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
REMEMBERED_INPUTS = {"image", "text", "id", "event_columns", "start", *InputOptions.FIXED}


class _Target(BaseModel):
    name: str
    levels: tuple[str, ...]
    decision: dict[str, Any]


class _Manifest(BaseModel):
    format: int
    stairwise: str
    method: dict[str, Any]
    decoder: str
    targets: list[_Target] = Field(min_length=1)
    inputs: dict[str, Any]
    networks: int = Field(ge=1, le=10_000)
    copies: int = Field(ge=1, le=10_000)
    components: int | None
    neck: NeckShape
    weights_sha256: str
    trained_with: dict[str, Any]
    backbone: dict[str, Any]


def save_model(parts: Parts, folder: Path, *, trained_with: dict[str, Any]) -> None:
    """Write the manifest last: a folder that has one is whole."""
    first, layout = parts.networks[0], parts.layout
    weights = serialise(nn.ModuleList(parts.networks).state_dict())
    manifest = _Manifest(
        format=FORMAT,
        stairwise=version("stairwise"),
        method=method_to_json(layout.method, layout.num_levels),
        decoder=parts.decoder,
        targets=[
            _Target(name=name, levels=scale.levels, decision=parts.decisions[name].to_json())
            for name, scale in parts.scales.items()
        ],
        inputs=parts.inputs.model_dump(mode="json", include=REMEMBERED_INPUTS),
        networks=len(parts.networks),
        copies=first.heads.copies,
        components=first.heads.in_features if first.reducer else None,
        neck=first.heads.neck,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        trained_with=trained_with,
        backbone=first.backbone.config,
    )
    with atomic(folder / WEIGHTS) as scratch:
        scratch.write_bytes(weights)
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=1) + "\n")


def trained_with(folder: Path) -> dict[str, Any]:
    return _read_manifest(folder).trained_with


def load_model(folder: Path, module: nn.Module | None = None) -> Parts:
    manifest = _read_manifest(folder)
    weights = _read_inside(folder, WEIGHTS)
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise _damaged(folder, f"{WEIGHTS} is not the file that was saved")
    try:
        parts = _build(manifest, module)
        nn.ModuleList(parts.networks).eval().load_state_dict(load(weights))
    except StairwiseError as error:
        raise StairwiseError(f"The model in {folder} cannot be opened. {error}") from error
    except Exception as error:
        raise _damaged(
            folder, f"{MANIFEST} does not describe its weights ({error!r:.200})"
        ) from error
    return parts


def _build(manifest: _Manifest, module: nn.Module | None) -> Parts:
    inputs = InputOptions.of(**{name: manifest.inputs[name] for name in REMEMBERED_INPUTS})
    method = method_from_json(manifest.method)
    layout = Layout(method, tuple(len(target.levels) for target in manifest.targets))
    networks = []
    for _ in range(manifest.networks):
        backbone = restore_backbone(inputs.kind, manifest.backbone, module)
        reducer = Reducer(backbone.width, manifest.components) if manifest.components else None
        width = manifest.components or backbone.width
        heads = StackedHeads(manifest.copies, width, manifest.neck, layout)
        networks.append(Network(backbone, reducer, heads))
    scales = {target.name: Scale(target.levels) for target in manifest.targets}
    decisions = {
        target.name: Decision.from_json(target.decision, method, len(target.levels))
        for target in manifest.targets
    }
    return Parts(inputs, networks, scales, decisions, manifest.decoder)


def _read_manifest(folder: Path) -> _Manifest:
    if not (folder / MANIFEST).exists():
        inner = folder / "model"
        hint = f"Did you mean {inner}?" if inner.is_dir() else "`compare` and `fit` make one."
        raise StairwiseError(f"{folder} is not a model folder: it has no {MANIFEST}. {hint}")
    text = _read_inside(folder, MANIFEST)
    try:
        stored = json.loads(text)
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
