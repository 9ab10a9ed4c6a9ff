"""Irregular series: events are scaled, averaged in time bins and read by a GRU-D."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Covariate, Encoder, Source
from stairwise._inputs.series.grud import GRUD
from stairwise._inputs.series.summaries import SUMMARIES, summarise
from stairwise._inputs.series.values import Events, SeriesValues, concatenated_ranges
from stairwise._inputs.table.encoder import TableEncoder, describe_columns, match_names
from stairwise._inputs.table.scaling import centre_and_spread, squash
from stairwise._inputs.table.values import FEWEST_GROUPS

# The settings of the CONDOR paper's GRU-D.
HIDDEN = 100
DROPOUT = 0.3
ROUND_WIDTHS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


class SeriesEncoder(Encoder):
    """Called with scaled values (rows, steps, variables; NaN if none) and the static columns."""

    export_obstacle = "it bins each stay's events in time before the network, which ONNX cannot do"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.width = config["hidden"]
        self.static = TableEncoder(config["static"])
        self.recurrent = GRUD(len(config["variables"]), self.width, dropout=DROPOUT)
        self.dense = nn.Sequential(
            nn.Dropout(DROPOUT),
            nn.Linear(self.width + self.static.width, self.width),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
        )

    @classmethod
    def fit(cls, series: SeriesValues, steps: int) -> Self:
        """Fit the scaling, and at most `steps` time bins, to the training rows."""
        variables = _describe_variables(series)
        if not variables:
            raise StairwiseError(
                f"No variable was measured in {FEWEST_GROUPS} or more training groups. Check "
                "--horizon, and that the events' columns are id, time, variable and value, in "
                "that order, or name them with --event-columns."
            )
        return cls(
            {
                "hidden": HIDDEN,
                "bins": _time_bins(series.events, steps),
                "timestamps": series.events.timestamps,
                "variables": variables,
                "static": describe_columns(series.static),
            }
        )

    def prepare(self, values: Values, cache: Path | None) -> Source:
        series = cast(SeriesValues, values)
        static = self.static.prepare(series.static, cache)
        cells, means, notes = self._bin(series.events)
        shape = self.config["bins"]["steps"], len(self.config["variables"])
        size = math.prod(shape)
        bounds = np.searchsorted(cells, np.arange(len(series) + 1) * size)
        starts, counts, places = bounds[:-1], np.diff(bounds), cells % size

        # Most cells are empty, so only a batch at a time is laid out in full.
        def take(rows: np.ndarray) -> Batch:
            chosen = concatenated_ranges(starts[rows], counts[rows])
            grid = np.full((len(rows), size), np.nan, np.float32)
            grid[np.repeat(np.arange(len(rows)), counts[rows]), places[chosen]] = means[chosen]
            return torch.from_numpy(grid.reshape(-1, *shape)), *static.take(rows)

        return Source(len(series), take, notes=(*notes, *static.notes))

    def forward(self, values: Tensor, numbers: Tensor, categories: Tensor) -> Tensor:
        return self.dense(torch.cat([self.recurrent(values), self.static(numbers, categories)], 1))

    def covariates(self, *batch: Tensor) -> Tensor:
        values, *static = batch
        scaling = [[item["centre"], item["spread"]] for item in self.config["variables"]]
        summaries = summarise(values, *values.new_tensor(scaling).T)
        return torch.cat([self.static.covariates(*static), summaries.flatten(1)], dim=1)

    def covariate_names(self) -> list[Covariate]:
        variables = [item["name"] for item in self.config["variables"]]
        summaries = [Covariate(f"{name} ({kind})") for name in variables for kind in SUMMARIES]
        return [*self.static.covariate_names(), *summaries]

    def _bin(self, series: Events) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Average the scaled values in a grid of (row, step, variable).

        Returns:
            The sorted flat indices of the filled cells, the mean in each, and any warnings.
        """
        known, bins, notes = self.config["variables"], self.config["bins"], []
        if len(series.records) and series.timestamps != self.config["timestamps"]:
            notes.append(
                "The events' times were numbers in training and are timestamps now, or the "
                "reverse. That is right only if the numbers are hours."
            )
        codes = match_names(list(series.variables), [variable["name"] for variable in known])
        variable = codes[series.records["variable"]]
        used = variable >= 0
        if not used.all():
            notes.append(
                f"{(~used).sum():,} of {len(used):,} events are of variables that were rare or "
                "absent in training, and were left out."
            )
        events, variable = series.records[used], variable[used]
        centre, spread = torch.tensor([[item["centre"], item["spread"]] for item in known]).T
        # Squashing comes first, so that one entry error cannot swamp the mean of its bin.
        scores = squash(torch.tensor(events["value"].copy()), centre[variable], spread[variable])

        position = ((events["time"] - bins["first"]) / np.float64(bins["width"])).round(4)
        if outside := np.count_nonzero((position < 0) | (position > bins["steps"])):
            last = bins["first"] + bins["steps"] * bins["width"]
            notes.append(
                f"{outside:,} events lie outside the times {bins['first']:g} to {last:g}, and "
                "count towards the first or last time bin. --horizon leaves later events out."
            )
        step = (np.ceil(position) - 1).clip(0, bins["steps"] - 1).astype(np.int64)
        flat = (series.owners[used] * bins["steps"] + step) * len(known) + variable
        cells, cell, counts = np.unique(flat, return_inverse=True, return_counts=True)
        return cells, (np.bincount(cell, scores.numpy()) / counts).astype(np.float32), notes


def _describe_variables(series: SeriesValues) -> list[dict[str, Any]]:
    records, names = series.events.records, series.events.variables
    order = np.argsort(records["variable"], kind="stable")
    ends = np.searchsorted(records["variable"][order], np.arange(1, len(names)))
    groups = series.static.groups[series.events.owners]
    described = []
    for name, chosen in zip(names, np.split(order, ends), strict=True):
        if len(np.unique(groups[chosen])) >= FEWEST_GROUPS:
            centre, spread = centre_and_spread(records["value"][chosen])
            described.append({"name": name, "centre": centre, "spread": spread})
    return described


def _time_bins(series: Events, most_steps: int) -> dict[str, Any]:
    """Choose bins of a round width that span all but the outermost 1% of stays."""
    times, counts = series.records["time"], series.counts[series.counts > 0]
    ends = np.cumsum(counts)
    # One mistyped time must not stretch the bins of everybody else.
    first = min(0.0, float(np.quantile(times[ends - counts], 0.01, method="higher")))
    last = float(np.quantile(times[ends - 1], 0.99, method="lower"))
    least = (last - first) / most_steps or 1.0
    power = 10.0 ** math.floor(math.log10(least))
    width = next(size * power for size in ROUND_WIDTHS if size * power >= least * (1 - 1e-6))
    if not (times % 1).any():
        # Visits numbered 1, 2, 3 need no bins between them.
        width = math.ceil(width)
    first = math.floor(first / width) * width
    steps = math.ceil((last - first) / width - 1e-4)
    return {"first": first, "width": width, "steps": min(max(steps, 1), most_steps)}
