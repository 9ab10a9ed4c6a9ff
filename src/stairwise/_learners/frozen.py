"""The learner of small heads on fixed features: those of a frozen backbone, or of a table."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from stairwise._inputs.encoder import Encoder, Source
from stairwise._learners.base import Failure, Job, Predictor, Workload
from stairwise._learners.embeddings import embed, embedding_cache, read_reducer, reduced_features
from stairwise._learners.files import Trained
from stairwise._learners.head_loop import (
    AVERAGED_EPOCHS,
    MOST_AVERAGED_STEPS,
    ROWS_AT_ONCE,
    train_heads,
)
from stairwise._learners.neural import NetworkPredictor, NeuralLearner, weight_bytes
from stairwise._networks.heads import StackedHeads
from stairwise._networks.network import Network
from stairwise._ordinal.methods import Layout
from stairwise._progress import Advance

# Rough costs on two cores, until early stopping: per case, training and target; and per training.
HEAD_SECONDS = 4e-5
HEAD_BYTES = 200_000


class HeadLearner(NeuralLearner):
    """Trains all methods and folds of a partition in one loop."""

    name = "frozen"

    def describe(self) -> str:
        reduction = ""
        if self.neck.components:
            reduction = (
                f"Features were standardised and reduced to at most {self.neck.components} "
                "principal components (PCA, not whitened), fitted without labels or test rows. "
            )
        return (
            f"{reduction}{self._describe_head()} The weights that were validated and kept were an "
            f"exponential moving average over about {AVERAGED_EPOCHS} epochs (at most "
            f"{MOST_AVERAGED_STEPS} steps). Biases and thresholds had no weight decay."
        )

    def prepare(self, job: Job, device: torch.device) -> None:
        embed(job, device)

    def fit(self, job: Job, device: torch.device, advance: Advance) -> Iterator[Trained | Failure]:
        features = reduced_features(job, device, self.neck.components).to(device)
        for result in train_heads(
            features,
            job.cohort.ranks,
            job.partition.folds,
            [job.layout(method) for method in job.methods],
            neck=self.neck,
            recipe=self.recipe,
            seed=job.seed,
            repeats=job.repeats,
            advance=advance,
        ):
            heads, method = result.heads, result.heads.layout.method
            if result.failure:
                yield Failure(method, result.failure)
                continue
            parts = [heads(part) for part in features.split(ROWS_AT_ONCE)]
            outputs = torch.cat(parts, dim=1).cpu().numpy()
            val = [outputs[member, fold.val] for member, fold in enumerate(job.member_folds)]
            test = outputs[:, job.partition.test]
            yield Trained(method, heads.state_dict(), val, test, result.curves)

    def workload(self, jobs: list[Job], encoder: Encoder, source: Source, device: str) -> Workload:
        job = jobs[0]
        store = embedding_cache(encoder, job.runtime.cache, device)
        uncached = len(store.missing(source.keys)) if source.keys else 0
        trainings = sum(each.trainings for each in jobs)
        labels = len(job.partition.folds[0].train) * len(job.cohort.scales)
        return Workload(
            passes=uncached,
            seconds=trainings * labels * HEAD_SECONDS,
            disk=2 * weight_bytes(encoder) + 4 * uncached * encoder.width + trainings * HEAD_BYTES,
        )

    def predictor(self, job: Job, layout: Layout, weights: list[dict[str, Tensor]]) -> Predictor:
        encoder, reducer = job.load_encoder(), None
        if self.neck.components:
            reducer = read_reducer(job.folder.reducer(job.partition.outer))
        width = reducer.components if reducer else encoder.width
        heads = StackedHeads(len(job.member_folds), width, self.neck, layout)
        heads.load_state_dict(weights[0])
        return NetworkPredictor.of([Network(encoder, reducer, heads)])
