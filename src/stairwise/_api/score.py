"""The agreement of columns of grades: a model and a reader, or two readers."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Cohort
from stairwise._cohort.labels import code_warnings, read_groups, read_labels
from stairwise._errors import Problems, StairwiseError
from stairwise._evaluation.assessment import assess
from stairwise._evaluation.predictions import Predictions
from stairwise._options.base import PathLike
from stairwise._options.groups import ScoreOptions
from stairwise._ordinal.metrics.agreement import shared_scale
from stairwise._ordinal.metrics.grades import (
    MEAN,
    Draws,
    mean_over_targets,
)
from stairwise._ordinal.metrics.resampling import FEW_GROUPS, Resamples, percentile_interval
from stairwise._ordinal.scale import MISSING, Scale
from stairwise._sheets.codes import without_codes
from stairwise._sheets.sheet import Sheet, read_sheet
from stairwise._sheets.writing import check_destination, write_output

log = logging.getLogger("stairwise")

EVERYONE, UNNAMED = "(all)", "(empty)"
MOST_SUBGROUPS = 1000
Pair = tuple[str, str]


def score(
    sheet: PathLike | pd.DataFrame,
    *,
    truth: str | Sequence[str],
    pred: str | Sequence[str],
    levels: str | Sequence[object] | None = None,
    group: str | None = None,
    by: str | None = None,
    out: PathLike | None = None,
    resamples: int = 2000,
    seed: int = 0,
    worksheet: str | None = None,
    encoding: str | None = None,
    missing: str | Sequence[object] | None = None,
) -> pd.DataFrame:
    """Measure the agreement of columns of grades, with 95% intervals.

    Args:
        sheet: A file or a DataFrame. A row with an empty label is skipped.
        truth: The column of true grades, or several.
        pred: The column of given grades, or several: as many as in `truth`, or one on either side.
        levels: The scale, lowest first. Without it, the grades must be whole numbers.
        group: The column of patients, which the intervals resample. Without it, they resample rows.
        by: A column of subgroups, such as site or sex.
        out: A file to write the result to.
        resamples: The number of resamples behind each interval.
        seed: The seed of the resamples.
        worksheet: The worksheet to read, where a workbook has several.
        encoding: The text encoding, such as cp1252, if it is not detected.
        missing: Codes that mean "not known", such as -1. Their cells count as empty.

    Returns:
        A table with the columns metric, value, low and high. For several pairs of columns it starts
        with truth and pred, and adds the paired differences, whose pred reads "b - a". With `by`
        it has a column subgroup.

    Example:
        >>> readers = pd.DataFrame({"first": [0, 1, 2, 2] * 10, "second": [0, 1, 2, 1] * 10})
        >>> table = stairwise.score(readers, truth="first", pred="second").set_index("metric")
        >>> float(table.loc["accuracy", "value"])
        0.75
    """
    options = ScoreOptions.of(
        truth=truth,
        pred=pred,
        levels=levels,
        group=group,
        by=by,
        out=out,
        resamples=resamples,
        seed=seed,
        worksheet=worksheet,
        encoding=encoding,
        missing=missing,
    )
    source = sheet if isinstance(sheet, pd.DataFrame) else Path(sheet).expanduser()
    if options.out:
        check_destination(options.out, inputs=[source])
    named = [*options.truth, *options.pred, *filter(None, (options.group, options.by))]
    opened = read_sheet(source, named, options)
    for note in opened.notes:
        log.warning("%s", note)
    pairs = _pairs(opened, options)
    columns = list(dict.fromkeys(column for pair in pairs for column in pair))

    opened = without_codes(opened, columns, options.missing, levels=options.levels or ())
    if not options.levels:
        for warning in code_warnings(opened, columns, options.missing):
            log.warning("%s", warning)
    problems = Problems()
    scale = _scale(opened, columns, options.levels)
    ranks = dict(
        zip(columns, read_labels(opened, columns, scale.levels, problems)[1].T, strict=True)
    )
    groups = read_groups(opened, options.group, problems)
    problems.raise_any()
    for pair in pairs:
        _report_counts(pair, _labelled(ranks, pair), groups, opened)

    lines = []
    for subgroup, rows in _subgroups(opened, options.by):
        drawn = Resamples.draw(groups[rows], options.resamples, options.seed)
        own = {column: values[rows] for column, values in ranks.items()}
        for names, draws in _comparisons(pairs, own, groups[rows], scale, drawn):
            values = np.concatenate(list(draws.values()))
            figures = zip(draws, values[:, 0], *percentile_interval(values), strict=True)
            lines += [(*names, subgroup, *figure) for figure in figures]
    table = pd.DataFrame(
        lines, columns=["truth", "pred", "subgroup", "metric", "value", "low", "high"]
    )
    _warn_of_undefined(table, options.by)
    if len(pairs) == 1:
        table = table.drop(columns=["truth", "pred"])
    if not by:
        table = table.drop(columns="subgroup")
    if options.out:
        write_output(table, options.out)
    return table


def _pairs(sheet: Sheet, options: ScoreOptions) -> list[Pair]:
    truth, pred = ([sheet.column(name) for name in side] for side in (options.truth, options.pred))
    if len(truth) != len(pred) and 1 not in (len(truth), len(pred)):
        raise StairwiseError(
            f"--truth names {len(truth)} columns and --pred names {len(pred)}. "
            "Give equally many, or one on either side."
        )
    pairs = zip(truth, pred, strict=True) if len(truth) == len(pred) else product(truth, pred)
    return list(dict.fromkeys(pairs))


def _scale(sheet: Sheet, columns: list[str], levels: Sequence[str] | None) -> Scale:
    """One scale for all columns, since a rater may leave out a level that the other uses."""
    declared = levels or next((sheet.orders[c] for c in columns if c in sheet.orders), None)
    if declared:
        return Scale(tuple(declared))
    try:
        return shared_scale([text for c in columns for text in sheet.cells(c).unique()])
    except StairwiseError as error:
        raise StairwiseError(f"{sheet.name}, {' and '.join(map(repr, columns))}: {error}") from None


def _labelled(ranks: dict[str, np.ndarray], columns: Sequence[str]) -> np.ndarray:
    return np.all([ranks[column] >= 0 for column in columns], axis=0)


def _report_counts(pair: Pair, both: np.ndarray, groups: np.ndarray, sheet: Sheet) -> None:
    names = f"{pair[0]!r} and {pair[1]!r}"
    if not both.any():
        raise StairwiseError(
            f"{sheet.name}: no row has a label in both {names}. Check the columns."
        )
    count = len(pd.unique(groups[both]))
    log.info("%s: %d rows in %d groups.", names, both.sum(), count)
    if not both.all():
        log.warning(
            "%s: %d of %d rows lack a label and are skipped.", names, (~both).sum(), len(both)
        )
    if count < FEW_GROUPS:
        log.warning("%s: only %d groups, so the intervals are rough at best.", names, count)


def _subgroups(sheet: Sheet, by: str | None) -> Iterator[tuple[str, np.ndarray]]:
    yield EVERYONE, np.arange(len(sheet))
    if by:
        codes, names = pd.factorize(sheet.cells(sheet.column(by)), sort=True)
        if len(names) > MOST_SUBGROUPS:
            raise StairwiseError(
                f"--by {by} has {len(names):,} values; the limit is {MOST_SUBGROUPS:,}. It takes "
                "a column such as site or sex. For the patient, use --group."
            )
        for code, name in enumerate(names):
            yield name or UNNAMED, np.flatnonzero(codes == code)


def _comparisons(
    pairs: list[Pair],
    ranks: dict[str, np.ndarray],
    groups: np.ndarray,
    scale: Scale,
    resamples: Resamples,
) -> Iterator[tuple[Pair, Draws]]:
    """Yield each pair; their mean if they are separate findings; then their paired differences."""

    def measure(pair: Pair, included: np.ndarray) -> Draws:
        truth, given = pair
        labels = np.where(included, ranks[truth], MISSING)[:, None]
        cohort = Cohort(np.arange(len(groups)), {"grade": scale}, labels, groups)
        (assessment,) = assess({"grade": Predictions.of_reader(ranks[given])}, cohort, resamples)
        return assessment.draws["grade"]

    each = [measure(pair, _labelled(ranks, pair)) for pair in pairs]
    yield from zip(pairs, each, strict=True)
    if len(pairs) > 1 and len(ranks) == 2 * len(pairs):
        yield (MEAN, MEAN), mean_over_targets(each)
    for index, pair in enumerate(pairs[1:], start=1):
        base = next((other for other in pairs[:index] if other[0] == pair[0]), pairs[0])
        rows = _labelled(ranks, (*pair, *base))
        later, earlier = measure(pair, rows), measure(base, rows)
        difference = {name: later[name] - earlier[name] for name in later if name in earlier}
        truth, pred = (a if a == b else f"{a} - {b}" for a, b in zip(pair, base, strict=True))
        yield (truth, pred), difference


def _warn_of_undefined(table: pd.DataFrame, by: str | None) -> None:
    undefined = table[(table["metric"] == "kappa") & table["value"].isna()]
    for truth, pred, subgroup in undefined[["truth", "pred", "subgroup"]].to_numpy():
        log.warning(
            "Kappa is undefined for %r and %r%s: no row has both labels, or both give one level.",
            truth,
            pred,
            f" in the subgroup {subgroup!r}" if by else "",
        )
