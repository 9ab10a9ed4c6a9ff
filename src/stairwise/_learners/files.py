"""The files of finished trainings. A training is finished when its file exists."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stairwise._networks.tensors import prefixed, read_note, read_tensors, write_tensors
from stairwise._ordinal.methods import Method


class Epoch(NamedTuple):
    """One point of a learning curve."""

    epoch: int
    train_loss: float
    val_loss: float


@dataclass(frozen=True)
class Trained:
    """The result of training some members of one method.

    Attributes:
        weights: What the learner needs to assemble a predictor.
        val: For each member, its outputs on its validation cases, shaped (cases, width).
        test: The outputs on the test cases, shaped (members, cases, width).
        curves: Each member's learning curve, if the learner has any.
    """

    method: Method
    weights: dict[str, Tensor]
    val: Sequence[np.ndarray]
    test: np.ndarray
    curves: Sequence[Sequence[Epoch]] = ()

    def save(self, path: Path) -> None:
        arrays = {f"val.{member}": val for member, val in enumerate(self.val)} | {"test": self.test}
        outputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
        tensors = prefixed("weights.", self.weights) | prefixed("outputs.", outputs)
        write_tensors(path, tensors, self.curves)

    @classmethod
    def load_outputs(cls, path: Path, method: Method) -> Trained:
        """Read a file back, all but its weights."""
        outputs = {name: tensor.numpy() for name, tensor in read_tensors(path, "outputs.").items()}
        val = [outputs[f"val.{member}"] for member in range(len(outputs["test"]))]
        curves = [[Epoch(*point) for point in curve] for curve in read_note(path)]
        return cls(method, {}, val, outputs["test"], curves)


def load_weights(path: Path) -> dict[str, Tensor]:
    return read_tensors(path, "weights.")


@dataclass(frozen=True)
class TrainingFolder:
    """The paths of one backbone's files, below a study's `trainings` folder."""

    trainings: Path
    backbone: str

    def encoder(self, outer: int | None) -> Path:
        """The encoder that trainings start from: one for all outer folds, or one for each."""
        return self._file("start" if outer is None else f"start-outer{outer}")

    def head(self) -> Path:
        """The trained head that fine-tuning starts from, if it goes on from a saved model."""
        return self._file("start-head")

    def reducer(self, outer: int) -> Path:
        return self._file(f"reducer-outer{outer}")

    def trained(self, method: str, outer: int, member: int | None) -> Path:
        name = f"outer{outer}" if member is None else f"outer{outer}-{member}"
        return self._file(f"{_slug(method)}/{name}")

    def _file(self, name: str) -> Path:
        return self.trainings / _slug(self.backbone) / f"{name}.safetensors"


def _slug(name: str) -> str:
    """Make a folder name that is valid on every system, and differs where the names do."""
    safe = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
