"""How metrics, numbers and the user's data are named in prose."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from stairwise._options import Settings

NOT_A_DEVICE = (
    "This is research software, not a medical device. Do not use it to make decisions about "
    "the care of a patient."
)
UNDEFINED = "undefined"


class Term(NamedTuple):
    name: str
    meaning: str
    share: bool = False


METRICS = {
    "kappa": Term("unweighted kappa", "Agreement beyond chance; all misses count alike."),
    "kappa-linear": Term("linear kappa", "A miss counts by its distance in levels."),
    "kappa-quadratic": Term("quadratic kappa", "A miss counts by its squared distance."),
    "accuracy": Term("accuracy", "Given exactly the true level.", share=True),
    "within-one": Term("accuracy within one level", "Off by one level at most.", share=True),
    "mae": Term("MAE", "Mean absolute error, in levels."),
    "macro-mae": Term("macro MAE", "MAE with each true level weighed alike."),
    "cost": Term("mean cost", "By the cost matrix that was given."),
    "bce": Term("BCE", "Cross-entropy, summed over the thresholds."),
    "emd": Term("EMD", "Expected distance from the true level."),
    "calibration-error": Term("calibration error", "Gap between probabilities and frequencies."),
    "coverage": Term("coverage", "The interval of levels holds the true one.", share=True),
    "interval-width": Term("interval width", "Levels in that interval."),
}

DECODERS = {
    "argmax": "The level with the largest output.",
    "l1": "The level whose code is nearest to the outputs, by L1 distance.",
    "dot": "The level whose code has the largest normalised dot product with the outputs.",
    "median": "The median of the level probabilities, which aims at MAE.",
    "mode": "The most probable level, which aims at accuracy.",
    "mean": "The expected level, rounded.",
    "max-kappa": "The level that serves unweighted kappa best, given the probabilities.",
    "max-kappa-linear": "The level that serves linear kappa best, given the probabilities.",
    "max-kappa-quadratic": "The level that serves quadratic kappa best, given the probabilities.",
    "cut-points": "Cut points on a single score, tuned on validation rows.",
    "cost": "The level with the least expected cost, by the cost matrix that was given.",
}


class Score(NamedTuple):
    value: float = math.nan
    sd: float = math.nan
    low: float = math.nan
    high: float = math.nan


def term(metric: str) -> Term:
    """The term for a metric. One of a single level, such as `recall:++`, is named by its family."""
    family = metric.partition(":")[0]
    return METRICS.get(family, Term(family, "", share=family == "recall"))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float, metric: str = "kappa", *, signed: bool = False) -> str:
    """A figure as papers print it: three decimals, or a percentage with one.

    >>> number(0.72649), number(0.5, "accuracy"), number(-0.0001), number(math.nan)
    ('0.726', '50.0%', '0.000', 'undefined')
    """
    if not math.isfinite(value):
        return UNDEFINED
    # Rounding first keeps a percentage in step with the places, which tie at three decimals.
    rounded = round(value, 3)
    form = ("+" if signed and rounded else "") + ("z.1%" if term(metric).share else "z.3f")
    return format(rounded, form).replace("-", "−")


def span(score: Score, metric: str, *, signed: bool = False) -> str:
    return " to ".join(number(end, metric, signed=signed) for end in (score.low, score.high))


def with_interval(score: Score, metric: str, *, label: str = "", signed: bool = False) -> str:
    value = number(score.value, metric, signed=signed)
    # Resampling cannot vary seven hits out of seven, and "100% to 100%" would claim certainty.
    if not (math.isfinite(score.value) and score.low < score.high):
        return value
    return f"{value} ({label}{span(score, metric, signed=signed)})"


def with_sd(score: Score, metric: str) -> str:
    value = number(score.value, metric)
    return f"{value} ± {number(score.sd, metric)}" if math.isfinite(score.sd) else value


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def row_noun(settings: Settings) -> str:
    return {"image": "image", "text": "text", "table": "row", "series": "record"}[settings.kind]


def group_noun(settings: Settings) -> str:
    """What is split and resampled. Only a column that says so is taken to hold patients."""
    if settings.group is None:
        return row_noun(settings)
    return "patient" if "patient" in settings.group.casefold() else "group"


def size(settings: Settings, rows: int, groups: int) -> str:
    text = counted(rows, row_noun(settings))
    return f"{text} from {counted(groups, group_noun(settings))}" if settings.group else text
