"""The interfaces of a learner and of the predictor that it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._cohort.cohort import Cohort
from stairwise._cohort.splits import Fold, Partition
from stairwise._errors import StairwiseError
from stairwise._inputs.base import Backbone, Input, Values
from stairwise._inputs.encoder import Encoder, Source
from stairwise._learners.files import Trained, TrainingFolder
from stairwise._networks.network import ONE_VIEW, Network, Views
from stairwise._networks.tensors import read_note, read_tensors
from stairwise._options import RuntimeOptions, TrainingOptions
from stairwise._ordinal.methods import Layout, Method
from stairwise._progress import Advance


@dataclass(frozen=True)
class Job:
    """Trainings that run together, in this process or on a cluster's worker.

    A "member" is one training of a method: member `fold * repeats + repeat`.

    Attributes:
        methods: The methods to train. A job with none only calls `Learner.prepare`.
        member: The one member to train, or None for all members.
        encoder_file: The encoder to start from. Workers read it from here, and not from a hub.
        module: The user's own module, if the encoder wraps one.
    """

    learner: Learner
    methods: tuple[Method, ...]
    cohort: Cohort
    partition: Partition
    seed: int
    repeats: int
    folder: TrainingFolder
    input_class: type[Input]
    encoder_file: Path
    module: nn.Module | None
    runtime: RuntimeOptions
    member: int | None = None

    @property
    def member_folds(self) -> list[Fold]:
        """The fold of each member of a method."""
        return self.partition.member_folds(self.repeats)

    @property
    def trainings(self) -> int:
        return len(self.methods) * (len(self.member_folds) if self.member is None else 1)

    def layout(self, method: Method) -> Layout:
        return Layout(method, self.cohort.num_levels)

    def path(self, method: Method) -> Path:
        """The file whose presence marks this job's training of a method as finished."""
        return self.folder.trained(method.spec, self.partition.outer, self.member)

    def load_encoder(self) -> Encoder:
        encoder = self.input_class.restore(read_note(self.encoder_file), self.module)
        encoder.load_state_dict(read_tensors(self.encoder_file))
        return encoder


class Failure(NamedTuple):
    """A method that could not be trained. `reason` includes the remedy."""

    method: Method
    reason: str


@dataclass(frozen=True)
class Workload:
    """An estimate of some jobs' cost.

    Attributes:
        passes: How many cases go through the encoder. A short trial measures their time.
        trial_batch: The batch size of that trial.
        backward: Whether those passes also compute gradients.
        seconds: The time of all other work.
        disk: The bytes that will be written.
    """

    passes: int = 0
    trial_batch: int = 16
    backward: bool = False
    seconds: float = 0.0
    disk: float = 0.0


class Readout(NamedTuple):
    """A module from an encoder's features to outputs, which are then averaged over `views`."""

    module: nn.Module
    views: Views = ONE_VIEW


class EncoderFactory(Protocol):
    """Makes an encoder that awaits its weights: the model's main one, or that of `config`."""

    def __call__(self, config: dict[str, Any] = ...) -> Encoder: ...


@dataclass(frozen=True)
class Predictor(ABC):
    """A method's trained members. `config` and `tensors` are all that a model folder stores."""

    layout: Layout
    encoder: Encoder = field(repr=False)

    @abstractmethod
    def outputs(self, values: Values, device: torch.device) -> np.ndarray:
        """Compute the raw outputs, shaped (members, cases, layout.width)."""

    def config(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]: ...

    def parts(self) -> Sequence[Predictor]:
        """Return the predictor of each input, if the cases have several kinds."""
        return (self,)

    def network(self) -> Network | None:
        """Return the neural network that stands for this predictor, to train on from."""
        return None

    def readout(self) -> Readout | None:
        """Return what follows the encoder, if all members read the same features of it."""
        return None

    def module(self) -> nn.Module:
        """Return a module that computes `outputs` from one of the encoder's batches."""
        raise StairwiseError(
            f"A model of the method {self.layout.method.spec!r} is not a network, so it cannot be "
            "exported. Deploy its folder, and grade with `stairwise predict` or stairwise.load."
        )


class Learner(ABC):
    """A way to train on one backbone. It is sent to cluster workers, so it holds no weights.

    Models store it by its `name`. The neural learners are named for their modes, and train any
    method. Another learner is chosen by a `LearnerMethod` in --methods.
    """

    name: ClassVar[str]

    @classmethod
    def configure(cls, backbone: Backbone, name: str, options: TrainingOptions) -> Self:
        """Make the learner for the backbone of this name."""
        return cls()

    def key(self) -> dict[str, Any]:
        """Return the resolved options that affect its trainings, and no others."""
        return {}

    def describe(self) -> str:
        """Say what it trains, in enough detail to repeat it, for the methods section of a paper."""
        return ""

    def divide(self, job: Job) -> list[Job]:
        """Divide a job into the parts that are run, saved and resumed separately."""
        return [job]

    def prepare(self, job: Job, device: torch.device) -> None:  # noqa: B027
        """Do any work that all jobs of a pretrained backbone share, before they start."""

    @abstractmethod
    def fit(self, job: Job, device: torch.device, advance: Advance) -> Iterator[Trained | Failure]:
        """Train each of the job's methods. Call `advance` with the share of trainings done."""

    def workload(self, jobs: list[Job], encoder: Encoder, source: Source, device: str) -> Workload:
        return Workload()

    @abstractmethod
    def predictor(self, job: Job, layout: Layout, weights: list[dict[str, Tensor]]) -> Predictor:
        """Assemble one method's predictor from the weights of each part of `job`."""

    @classmethod
    @abstractmethod
    def restore(
        cls,
        layout: Layout,
        new_encoder: EncoderFactory,
        config: dict[str, Any],
        tensors: dict[str, Tensor],
    ) -> Predictor:
        """Rebuild a saved predictor."""
