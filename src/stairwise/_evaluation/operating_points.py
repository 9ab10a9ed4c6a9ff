"""Choose each target's operating point, as --flag-from and --sensitivity or --specificity ask."""

from __future__ import annotations

from collections.abc import Mapping

from stairwise._cohort.cohort import Cohort
from stairwise._errors import StairwiseError
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._options import OperatingPointOptions
from stairwise._ordinal.operating_point import Aim, OperatingPoint
from stairwise._ordinal.scale import Scale


def flagged_ranks(options: OperatingPointOptions, scales: Mapping[str, Scale]) -> dict[str, int]:
    """Return the rank of --flag-from for each target that has this level above its lowest."""
    if options.flag_from is None:
        return {}
    ranks = {target: scale.rank(options.flag_from) or 0 for target, scale in scales.items()}
    if max(ranks.values()) < 1:
        levels = dict.fromkeys(level for scale in scales.values() for level in scale.levels[1:])
        raise StairwiseError(
            f"--flag-from {options.flag_from}: name a level above the lowest: {', '.join(levels)}."
        )
    return {target: rank for target, rank in ranks.items() if rank > 0}


def fit_operating_points(
    predictions: Mapping[str, ModelPredictions], cohort: Cohort, options: OperatingPointOptions
) -> dict[str, OperatingPoint]:
    aim: Aim = "sensitivity" if options.sensitivity else "specificity"
    return {
        target: OperatingPoint.fit(
            predictions[target].probabilities[0],
            cohort.labels[target],
            rank=rank,
            aim=aim,
            value=getattr(options, aim),
            level=cohort.scales[target].levels[rank],
        )
        for target, rank in flagged_ranks(options, cohort.scales).items()
    }
