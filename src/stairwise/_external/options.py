"""The options of `evaluate` and `recalibrate`."""

from __future__ import annotations

from stairwise._inputs.registry import prediction_options
from stairwise._options import LabelOptions, OperatingPointOptions, Options, ReviewOptions
from stairwise._options.base import option
from stairwise._options.help import OptionHelp, options_of


class SiteOptions(Options):
    """How a saved model is applied to a new site's cases, and scored there."""

    allow_overlap: bool = option(False, "Accept cases that the model was trained on, and say so.")
    decoder: str | None = option(None, "Another of the model's fitted decoders.")
    resamples: int = option(2000, "Resamples behind each 95% interval.", ge=100, le=100_000)
    seed: int = option(0, "The seed of the resamples.", ge=0, lt=2**31)
    device: str = option("auto", "cpu, cuda, cuda:1 or mps; auto takes the best one present.")


def evaluate_options() -> list[OptionHelp]:
    return [*options_of([LabelOptions, ReviewOptions, SiteOptions]), *prediction_options()]


def recalibrate_options() -> list[OptionHelp]:
    return [*options_of([LabelOptions, OperatingPointOptions, SiteOptions]), *prediction_options()]
