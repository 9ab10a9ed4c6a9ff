"""Warnings about a model's test results. They go into the report, so they name no patient."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stairwise._cohort.cohort import Cohort
from stairwise._evaluation.details import labelled_cases
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._ordinal.metrics.resampling import FEW_GROUPS

MOST_LEVELS_NAMED = 8
# A measured coverage gets a warning if it is this many standard errors below its aim.
COVERAGE_SLACK = 3
# A group gets a warning if it has this share of the test rows, and twice an even share.
DOMINANT_SHARE = 1 / 3
# A decoder gets a warning if more than this share of its grades are not the likeliest level.
UNLIKELY_SHARE = 0.25
NOT_INDEPENDENT = "This is not an independent test."
"""The start of the warning that a model has seen its test cases. A report shows it first."""


def cautions(
    predictions: Mapping[str, ModelPredictions], cohort: Cohort, coverage: float
) -> Iterator[str]:
    """Yield the warnings. `coverage` is what the ranges of levels aim at."""
    yield from _dominant_group(cohort)
    yield from _sparse_targets(cohort)
    yield from _unlikely_grades(predictions, cohort)
    for target, positions, truth, own in labelled_cases(predictions, cohort):
        groups = len(np.unique(cohort.groups[positions]))
        yield from _about_target(target, cohort.scales[target].levels, truth, own, groups, coverage)
    if len(np.unique(cohort.groups)) == 1:
        yield "The test set is one group, which cannot be resampled: there are no intervals."


def _dominant_group(cohort: Cohort) -> Iterator[str]:
    sizes = np.unique(cohort.groups, return_counts=True)[1]
    largest = sizes.max(initial=0)
    if len(sizes) > 1 and largest >= max(DOMINANT_SHARE, 2 / len(sizes)) * len(cohort):
        yield (
            f"One group has {largest:,} of the {len(cohort):,} test rows. Every row counts alike, "
            f"so the scores say much about it and little about the other {len(sizes) - 1:,}."
        )


def _sparse_targets(cohort: Cohort) -> Iterator[str]:
    """Warn of a target with far fewer test rows than another, since both weigh alike in a mean."""
    labelled = {target: ranks >= 0 for target, ranks in cohort.labels.items()}
    most = max(known.sum() for known in labelled.values())
    for target, known in labelled.items():
        if 0 < known.sum() <= most / 2 and len(np.unique(cohort.groups[known])) < FEW_GROUPS:
            yield (
                f"The target {target!r} has a label in only {known.sum():,} of the "
                f"{len(cohort):,} test rows, yet it counts as much as any other in the mean of "
                "the targets. Quote each target's own scores instead."
            )


def _unlikely_grades(predictions: Mapping[str, ModelPredictions], cohort: Cohort) -> Iterator[str]:
    unlikely = np.concatenate(
        [
            own.ranks[0, 0] != own.probabilities[0].argmax(axis=1)
            for *_, own in labelled_cases(predictions, cohort)
        ]
    )
    if unlikely.sum() > UNLIKELY_SHARE * len(unlikely):
        yield (
            f"In {unlikely.mean():.0%} of its test grades, the model does not give the level that "
            "it finds likeliest, because its decoder has another aim. For the likeliest level, "
            "grade with --decoder mode."
        )


def _about_target(
    target: str,
    levels: Sequence[str],
    truth: np.ndarray,
    predictions: ModelPredictions,
    groups: int,
    aim: float,
) -> Iterator[str]:
    if not len(truth):
        yield f"No test row has a label for {target!r}, so it is not scored."
        return
    if len(np.unique(truth)) == 1:
        yield (
            f"Every test row of {target!r} has the level {levels[truth[0]]!r}. Its kappa is "
            "undefined for a model that always agrees, and then left out of the mean; "
            "for any other model it is 0."
        )
    never = np.setdiff1d(np.arange(len(levels)), predictions.ranks[0, 0])
    if len(never):
        yield (
            f"On the test rows, the recommended model never predicts {_listed(levels, never)} "
            f"for {target!r}. Test rows that are truly so: {np.isin(truth, never).sum():,}."
        )
    held = ((predictions.low[0, 0] <= truth) & (truth <= predictions.high[0, 0])).mean()
    if held < aim - COVERAGE_SLACK * np.sqrt(aim * (1 - aim) / groups):
        yield (
            f"The intervals of levels for {target!r} hold the truth in {held:.0%} of the test "
            f"rows, short of the {aim:.0%} aimed at. These may differ from the validation rows."
        )


def _listed(levels: Sequence[str], ranks: np.ndarray) -> str:
    names = [repr(levels[rank]) for rank in ranks[:MOST_LEVELS_NAMED]]
    if len(ranks) > MOST_LEVELS_NAMED:
        names.append(f"{len(ranks) - MOST_LEVELS_NAMED} more levels")
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"
