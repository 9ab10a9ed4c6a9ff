"""Format numbers, counts and lists as a paper prints them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from stairwise._report.glossary import term


class Score(NamedTuple):
    """An estimate, its SD over trainings, and its 95% interval. NaN means undefined."""

    value: float = math.nan
    sd: float = math.nan
    low: float = math.nan
    high: float = math.nan


def number(value: float, metric: str = "kappa", *, signed: bool = False) -> str:
    """A metric's value with three decimals, or as a percentage with one.

    >>> number(0.72649), number(0.5, "accuracy"), number(-0.0001), number(math.nan)
    ('0.726', '50.0%', '0.000', 'undefined')
    """
    if not math.isfinite(value):
        return "undefined"
    # Rounding first keeps a percentage consistent with the places, which tie at three decimals.
    rounded = round(value, 3)
    sign = "+" if signed and rounded else ""
    precision = ".1%" if term(metric).is_percentage else ".3f"
    return f"{rounded:{sign}z{precision}}".replace("-", "−")


def interval(score: Score, metric: str, *, signed: bool = False) -> str:
    return " to ".join(number(end, metric, signed=signed) for end in (score.low, score.high))


def with_interval(score: Score, metric: str, *, label: str = "", signed: bool = False) -> str:
    value = number(score.value, metric, signed=signed)
    # If all resamples agree, an interval such as "100% to 100%" would falsely claim certainty.
    if not (math.isfinite(score.value) and score.low < score.high):
        return value
    return f"{value} ({label}{interval(score, metric, signed=signed)})"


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
