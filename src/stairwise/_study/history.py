"""Record in a study's model what it was trained on, and how it did in its test."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from stairwise._model.familiarity import Familiarity
from stairwise._model.grader import Grader
from stairwise._model.history import History, own_scores, summarise
from stairwise._model.known_cases import KnownCases
from stairwise._study.features import Embedder
from stairwise._study.plan import Plan


def model_history(plan: Plan, backbone: str, results: pd.DataFrame | None) -> History:
    """`results` is the study's table of test scores, which a model from `fit` lacks."""
    options, cohort = plan.options, plan.data.cohort.select(_training_cases(plan))
    encoder = plan.final_backbone(backbone).encoder
    known = None if options.input.guessable else known_cases(plan)
    if known and backbone in plan.parents:
        known = known.union(plan.parents[backbone].history.known_cases)
    return History(
        backbone=backbone,
        about=plan.final_backbone(backbone).about,
        group=options.labels.group,
        readers=options.labels.readers if isinstance(options.labels.readers, dict) else {},
        metric=options.selection.metric,
        coverage=options.selection.coverage,
        level_counts=cohort.level_counts(),
        measurements=summarise(
            options.input.measure(cohort.values, encoder, options.runtime.cache)
        ),
        scores=[] if results is None else own_scores(results),
        known_cases=known,
    )


def with_familiarity(plan: Plan, grader: Grader) -> Grader:
    """Summarise the first fold, since a fine-tuned model's encoder is that fold's."""
    fold, by_input = plan.data.partitions[-1].folds[0], []
    for part, encoder in zip(plan.parts, grader.predictor.encoder.parts(), strict=True):
        values, embed = part.data.cohort.values, Embedder(part, encoder)
        by_input.append(Familiarity.learn(part.options.input, values, encoder, fold, embed))
    return replace(grader, familiarity=Familiarity.of_inputs(by_input))


def known_cases(plan: Plan) -> KnownCases | None:
    return KnownCases.of(plan.data.cohort.values, _training_cases(plan))


def _training_cases(plan: Plan) -> np.ndarray:
    """Validation cases count too, since they chose the model and fitted its calibration."""
    partition = plan.data.partitions[-1]
    return np.union1d(partition.fitting, partition.validated)
