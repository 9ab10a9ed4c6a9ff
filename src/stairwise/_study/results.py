"""From the raw outputs of all trainings to the recommendation and the result tables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stairwise._cohort.description import cohort_tables, sides_of
from stairwise._cohort.splits import Partition
from stairwise._evaluation.assessment import assess
from stairwise._evaluation.cautions import cautions
from stairwise._evaluation.details import detail_tables
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._evaluation.scores import COUNT_TYPES, summarise
from stairwise._evaluation.subgroups import subgroup_cautions
from stairwise._ordinal.methods import Layout
from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._ordinal.metrics.grades import MEAN
from stairwise._ordinal.metrics.resampling import Resamples, simultaneous_interval
from stairwise._ordinal.operating_point import OperatingPoint
from stairwise._progress import task
from stairwise._study.data import StudyData
from stairwise._study.held_out import operating_points
from stairwise._study.outputs import ALL_INPUTS, Runs
from stairwise._study.selection import (
    KEY,
    SELECTED,
    Candidate,
    Combination,
    rank_candidates,
    selection_warnings,
)
from stairwise._study.uncalibrated import uncalibrated_tables

# For each tested partition, some decoders of one backbone and method.
Choices = Mapping[Partition, Sequence[Candidate]]


@dataclass(frozen=True)
class StudyResults:
    """`tested` holds the recommended model's predictions of the test cases."""

    recommended: Candidate
    operating_points: dict[str, OperatingPoint]
    tested: dict[str, ModelPredictions]
    warnings: list[str]
    tables: dict[str, pd.DataFrame]


def score_study(runs: Runs, data: StudyData, by_input: Sequence[Runs] = ()) -> StudyResults:
    """Choose on the validation cases, then score every candidate on the test cases.

    `by_input` holds the runs of each input alone, if there are several.
    """
    with task("Fitting decoders", len(runs) * len(data.partitions)) as advance:
        ranked = {each: rank_candidates(runs, data, each, advance) for each in data.partitions}
    # The last partition is the only one, or the refit that follows an outer cross-validation.
    final = ranked[data.partitions[-1]]
    tested = {partition: ranked[partition] for partition in ranked if len(partition.test)}
    winners = {partition: candidates[:1] for partition, candidates in tested.items()}
    validation = {candidate.combination: candidate.validation for candidate in final}
    graders = list(_each_run(runs, tested))
    if len(data.partitions) > 1:
        graders.append(([SELECTED], winners))
        score = float(np.mean([best.validation for (best,) in winners.values()]))
        validation = {SELECTED: score} | validation

    options, cohort = data.options.selection, data.cohort.select(data.test)
    resamples = Resamples.draw(cohort.groups, options.resamples, data.options.training.seed)
    scores, confusions, draws = {}, {}, {}
    with task("Scoring", len(graders)) as advance:
        for names, choices in graders:
            assessments = assess(_predict(runs, data, choices), cohort, resamples)
            for name, assessment in zip(names, assessments, strict=True):
                scores[name], confusions[name] = assessment.scores(), assessment.confusion_table()
                draws[name] = assessment.draws[MEAN][options.metric][0].copy()
            advance(1)

    order, best = list(validation), _predict(runs, data, winners, flags=True)
    points = operating_points(runs, data, data.partitions[-1], final[0])
    annotations = data.annotations.select(data.test)
    tables = {
        "results": results_table(stack_tables(scores, order)),
        "validation": pd.DataFrame(order, columns=KEY).assign(value=list(validation.values())),
        "differences": _differences_table(draws, order),
        "confusions": stack_tables(confusions, order),
        **uncalibrated_tables(runs, data),
        **cohort_tables(data.cohort, data.annotations, sides_of(data.partitions), data.exclusions),
        **detail_tables(
            best, cohort, annotations, resamples, metric=options.metric, operating_points=points
        ),
    }
    if by_input:
        tables["inputs"] = _inputs_table(runs, by_input, data, tested, resamples)
    warnings = [*selection_warnings(data), *cautions(best, cohort, options.coverage)]
    warnings += subgroup_cautions(tables)
    return StudyResults(final[0], points, best, warnings, tables)


def stack_tables(
    tables: Mapping[Combination, pd.DataFrame], order: Sequence[Combination]
) -> pd.DataFrame:
    """Join the combinations' tables, with their names as the first columns."""
    stacked = pd.concat([tables[name] for name in order], keys=order, names=KEY)
    return stacked.reset_index(KEY).reset_index(drop=True)


def results_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Add the places to the scores, and mark the first combination as recommended."""
    loss = scores["value"].round(3) * np.where(scores["metric"].isin(LOWER_IS_BETTER), 1, -1)
    peers = [scores[name] for name in ("backbone", "scope", "target", "metric")]
    is_first = (scores[KEY] == scores[KEY].iloc[0]).all(axis=1)
    # results.csv keeps its released columns. The counts are in the clinical table.
    return scores.drop(columns=list(COUNT_TYPES)).assign(
        place=loss.groupby(peers).rank(method="min").astype("Int64"),
        recommended=is_first & (scores["scope"] == "ensemble"),
    )


def _each_run(runs: Runs, ranked: Choices) -> Iterator[tuple[list[Combination], Choices]]:
    """Yield each run's combinations and candidates, in an order that all partitions share."""
    for run in runs:
        choices = {}
        for partition, candidates in ranked.items():
            own = [each for each in candidates if (each.backbone, each.method) == run]
            choices[partition] = sorted(own, key=lambda each: each.decoder)
        yield [each.combination for each in next(iter(choices.values()))], choices


def _predict(
    runs: Runs, data: StudyData, choices: Choices, *, flags: bool = False
) -> dict[str, ModelPredictions]:
    """Grade each partition's test cases with its own candidates, and pool the partitions."""
    parts: dict[str, list[ModelPredictions]] = {target: [] for target in data.cohort.scales}
    for partition, candidates in choices.items():
        first, decoders = candidates[0], [each.decoder for each in candidates]
        outputs = runs[first.backbone, first.method][partition.outer].test
        by_target = Layout(first.method, data.cohort.num_levels).split(outputs)
        points = operating_points(runs, data, partition, first) if flags else {}
        for (target, decision), own in zip(first.decisions.items(), by_target, strict=True):
            predictions = ModelPredictions.decode(decision, own, decoders, members=True)
            parts[target].append(predictions.flagged(points.get(target)))
    return {target: ModelPredictions.concatenate(each) for target, each in parts.items()}


def _inputs_table(
    runs: Runs, by_input: Sequence[Runs], data: StudyData, ranked: Choices, resamples: Resamples
) -> pd.DataFrame:
    """Score each input's best candidate in validation, and subtract it from the joint model."""
    cohort, metric = data.cohort.select(data.test), data.options.selection.metric

    def draws_of(among: Runs) -> np.ndarray:
        best = {
            partition: [next(each for each in own if (each.backbone, each.method) in among)]
            for partition, own in ranked.items()
        }
        (assessment,) = assess(_predict(runs, data, best), cohort, resamples)
        return assessment.draws[MEAN][metric][0]

    kinds = [input.kind for input in data.options.input.parts()]
    joint, alone = draws_of(runs), dict(zip(kinds, map(draws_of, by_input), strict=True))
    contrasts = {
        "score": {ALL_INPUTS: joint} | alone,
        "difference": {kind: joint - draws for kind, draws in alone.items()},
    }
    tables = []
    for contrast, draws in contrasts.items():
        figures = summarise(draws, {}, differences=contrast == "difference")._asdict()
        names = {"input": list(draws), "contrast": contrast, "metric": metric}
        tables.append(pd.DataFrame(names | figures))
    return pd.concat(tables, ignore_index=True)


def _differences_table(
    draws: Mapping[Combination, np.ndarray], order: Sequence[Combination]
) -> pd.DataFrame:
    """Subtract the first combination from each, with intervals that hold for all at once."""
    differences = np.stack([draws[name] - draws[order[0]] for name in order])
    low, high = simultaneous_interval(differences)
    return pd.DataFrame(order, columns=KEY).assign(
        difference=differences[:, 0], low=low, high=high, distinguishable=(low > 0) | (high < 0)
    )
