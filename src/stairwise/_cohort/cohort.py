"""All that is read and checked before a training: labels, groups, inputs and the split."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stairwise._cache import cache_root
from stairwise._cohort import checks
from stairwise._cohort.labels import read_groups, read_labels, read_split
from stairwise._cohort.splits import Partition, make_partitions, split_by_time
from stairwise._errors import Problems, StairwiseError
from stairwise._inputs.base import Inputs
from stairwise._inputs.image.values import ImageInputs, read_images, stored_side
from stairwise._inputs.series.values import read_series
from stairwise._inputs.table.values import read_features
from stairwise._inputs.text.values import read_texts
from stairwise._options import InputOptions, Settings, flag
from stairwise._ordinal.scale import Scale
from stairwise._sheets.dates import parse_moment, parse_times
from stairwise._sheets.sheet import Sheet, read_sheet

MISSING_LEVEL = "(missing)"
_REST = "rest"
_COLUMN_OPTIONS = ("image", "text", "id", "start", "group", "split", "time")


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows that a study uses. Positions count these; `rows` gives each one's sheet row."""

    settings: Settings
    rows: np.ndarray
    scales: dict[str, Scale]
    ranks: np.ndarray
    groups: np.ndarray
    inputs: Inputs
    partitions: tuple[Partition, ...]
    warnings: list[str]
    skipped: dict[int, str]

    @property
    def num_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.scales.values()))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Hashes by which a resumed study tells which part of its data has changed."""
        levels = {target: scale.levels for target, scale in self.scales.items()}
        split = [
            rows
            for partition in self.partitions
            for rows in (partition.fitting, partition.test, *(f.val for f in partition.folds))
        ]
        return {
            "labels": _hash(levels, self.rows, self.ranks),
            "groups": _hash(self.groups.tolist()),
            "inputs": self.inputs.digest(),
            "split": _hash([len(rows) for rows in split], *split),
        }

    def level_counts(self) -> pd.DataFrame:
        """Rows by target, level and side, as splits.csv has them.

        Rows that folds are cut from count as train. Under --test all, every row counts as train
        and as test.
        """
        validated = [each.val for partition in self.partitions for each in partition.folds]
        train = self.partitions[-1].fitting
        sides = {
            "train": train,
            "val": np.setdiff1d(np.concatenate(validated), train),
            "test": np.concatenate([partition.test for partition in self.partitions]),
        }
        frames = []
        for (target, scale), ranks in zip(self.scales.items(), self.ranks.T, strict=True):
            slots = len(scale) + 1  # The rank -1 wraps around to the last.
            counts = {s: np.bincount(ranks[r] % slots, minlength=slots) for s, r in sides.items()}
            levels = [*scale.levels, MISSING_LEVEL]
            frames.append(pd.DataFrame({"target": target, "level": levels, **counts}))
        return pd.concat(frames, ignore_index=True)


def read_inputs(
    sheet: Sheet, options: InputOptions, problems: Problems, *, side: int, cache: Path | None
) -> Inputs:
    """One input per row of the sheet. Faulty rows are noted, and must be left out before use."""
    if options.kind == "image":
        return read_images(sheet, options, problems, side=side, cache=cache)
    if options.kind == "text":
        return read_texts(sheet, options, problems)
    if options.kind == "series":
        return read_series(sheet, options, problems)
    return read_features(sheet, options, problems)


def read_dataset(
    source: str | os.PathLike[str] | pd.DataFrame, settings: Settings, *, test: bool = True
) -> Dataset:
    """Read and check everything, and cut the split; with `test` false, only the folds."""
    sheet, settings = _open(source, settings)
    problems = Problems()
    checks.find_summary_row(sheet, problems)
    scales, ranks = read_labels(sheet, settings.target, settings.levels, problems)
    settings = settings.model_copy(update={"levels": {t: s.levels for t, s in scales.items()}})
    group = settings.group or settings.id
    groups = read_groups(sheet, group, problems)
    sides = read_split(sheet, settings.split, problems) if settings.split else None
    times, start = _read_times(sheet, settings, problems) if test else (None, None)
    cache = cache_root(settings.cache)
    inputs = read_inputs(sheet, settings, problems, side=stored_side(settings), cache=cache)
    if isinstance(inputs, ImageInputs):
        first = checks.first_alike(inputs.likeness())
        if group:
            checks.find_shared_images(sheet, first, groups, problems)
        else:
            groups = groups[first]
    if sides is not None:
        checks.find_shared_groups(sheet, groups, sides, problems, named=bool(group))

    skipped = _settle(problems, len(sheet), skip=settings.skip_bad_rows)
    rows = np.setdiff1d(np.arange(len(sheet)), list(skipped)).astype(np.int64)
    warnings = list(sheet.notes)
    if skipped:
        warnings.append(f"Rows left out for a fault: {len(skipped):,} of {len(sheet):,}.")
    if sides is not None:
        sides = sides[rows]
    if times is not None:
        share = float(settings.test)
        sides = split_by_time(times[rows], groups[rows], share=share, start=start)
        if late := rows[sides == ""].tolist():
            reason = "dates from the test period, but its group was seen before"
            skipped |= {row: f"{sheet.where(row)}: {reason}." for row in late}
            warnings.append(
                f"Rows of the test period left out because their group was seen before it: "
                f"{len(late):,}. Such groups train on their earlier rows only."
            )
        rows, sides = rows[sides != ""], sides[sides != ""]

    ranks, groups = ranks[rows], groups[rows]
    if len(rows) < len(sheet):
        inputs = inputs.select(rows)
    partitions = make_partitions(ranks, groups, settings, sides=sides, test=test)
    checks.find_unlearnable(scales, ranks, partitions, problems)
    problems.raise_any()
    if sides is not None and not test and (unused := int((sides == "test").sum())):
        warnings.append(f"Rows that --split marks as test, and that stay unused: {unused:,}.")
    warnings += checks.group_warnings(groups, named=bool(group))
    warnings += checks.label_warnings(scales, ranks, groups, partitions)
    warnings += inputs.warnings(dict(zip(scales, ranks.T, strict=True)))
    skipped = dict(sorted(skipped.items()))
    return Dataset(settings, rows, scales, ranks, groups, inputs, partitions, warnings, skipped)


def _open(
    source: str | os.PathLike[str] | pd.DataFrame, settings: Settings
) -> tuple[Sheet, Settings]:
    """The sheet, and settings that call its columns by their real names."""
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        defaults = {"image": settings.image or "image", "target": settings.target or ("level",)}
        settings = settings.model_copy(update=defaults)
        if not any(entry.is_dir() for entry in Path(source).expanduser().iterdir()):
            raise StairwiseError(f"{source} has no subfolders. Give it one per level, or a sheet.")
    if not settings.target:
        raise StairwiseError("Name the graded columns with --target.")
    if not (settings.image or settings.text or settings.features or settings.events):
        raise StairwiseError("Name the input with --image, --text, --features or --events.")
    roles = {name: column for name in _COLUMN_OPTIONS if (column := getattr(settings, name))}
    listed = [name for name in settings.features if name != _REST]
    sheet = read_sheet(source, [*settings.target, *roles.values(), *listed], settings)

    roles = {name: sheet.column(column) for name, column in roles.items()}
    targets = tuple(map(sheet.column, settings.target))
    features = list(map(sheet.column, listed))
    for name, column in (*roles.items(), *(("features", column) for column in features)):
        if column in targets:
            raise StairwiseError(f"{column!r} is a target, so it cannot also be {flag(name)}.")
    if _REST in settings.features:
        taken = {*targets, *roles.values(), *sheet.unnamed}
        features += [sheet.column(name) for name in sheet.frame.columns if name not in taken]
        if not features and not settings.events:
            raise StairwiseError(f"--features rest: {sheet.name} has no other named column.")
    resolved: dict[str, Any] = {"target": targets, "features": tuple(dict.fromkeys(features))}
    if isinstance(settings.costs, Mapping):
        resolved["costs"] = {sheet.column(name): costs for name, costs in settings.costs.items()}
    return sheet, settings.model_copy(update=roles | resolved)


def _read_times(
    sheet: Sheet, settings: Settings, problems: Problems
) -> tuple[np.ndarray | None, float | None]:
    """Each row's time, and the start of the test, where the settings give them."""
    if not settings.time:
        return None, None
    times, is_timestamp = parse_times(sheet, settings.time, settings, problems)
    if not settings.test_from or np.isnan(times).all():
        return times, None
    return times, parse_moment(settings.test_from, is_timestamp, settings)


def _settle(problems: Problems, rows: int, *, skip: bool) -> dict[int, str]:
    """Raise the faults, unless leaving rows out cures them and the user has allowed that."""
    try:
        problems.raise_any()
    except StairwiseError as error:
        skipped = problems.drop_rows()
        if not skipped or len(skipped) == rows:
            raise
        if not skip:
            hint = f"--skip-bad-rows leaves out the faulty rows ({len(skipped):,} of {rows:,})."
            raise StairwiseError(f"{error}\n{hint}") from None
        problems.raise_any()
        return skipped
    return {}


def _hash(description: object, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in arrays:
        digest.update(array.astype("<i8").tobytes())
    return digest.hexdigest()
