"""Irregular series: a long table of id, time, variable and value, joined to the sheet's rows."""

from __future__ import annotations

import hashlib
import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from stairwise._errors import SHOWN_OF_EACH_KIND, Problems, StairwiseError
from stairwise._inputs.base import Inputs
from stairwise._inputs.table.values import TableInputs, read_features, spelled_twice
from stairwise._limits import EVENT_ROWS
from stairwise._options import Held, InputOptions, Settings, SheetOptions
from stairwise._sheets.dates import parse_times
from stairwise._sheets.decimals import parse_numbers
from stairwise._sheets.sheet import Sheet, read_sheet
from stairwise._spelling import quote

log = logging.getLogger("stairwise")

EVENT = np.dtype([("time", np.float32), ("variable", np.int32), ("value", np.float32)])
LARGEST = 1e30


@dataclass(frozen=True)
class SeriesInputs(Inputs):
    """Each row's events, in order of time since its start, end to end in one array.

    `static` has no columns unless the user named some. `timestamps` says whether the times
    came from timestamps, and so are hours. `notes` tell what the reader left out.
    """

    events: np.ndarray
    counts: np.ndarray
    variables: tuple[str, ...]
    static: TableInputs
    timestamps: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def owners(self) -> np.ndarray:
        """The row of each event."""
        return np.repeat(np.arange(len(self)), self.counts)

    def select(self, rows: np.ndarray) -> Self:
        starts = np.cumsum(self.counts) - self.counts
        return replace(
            self,
            events=self.events[runs(starts[rows], self.counts[rows])],
            counts=self.counts[rows],
            static=self.static.select(rows),
        )

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.variables, self.static.digest())).encode())
        digest.update(self.counts.tobytes())
        digest.update(self.events.tobytes())
        return digest.hexdigest()

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        return [*self.notes, *self.static.warnings(targets)]


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The positions of several runs, end to end.

    >>> runs(np.array([7, 2]), np.array([2, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def read_series(sheet: Sheet, options: InputOptions, problems: Problems) -> SeriesInputs:
    """The events of each of the sheet's rows, up to the horizon, and its static columns."""
    if options.events is None or options.id is None:
        raise StairwiseError("A series model needs --events, the long table of measurements.")
    ids = sheet.cells(options.id)
    for row in np.flatnonzero(ids == "").tolist():
        where = sheet.where(row, sheet.column(options.id))
        problems.add("An id is empty, so its events cannot be found. Fill it in.", where, row=row)

    table = read_sheet(
        options.events.frame if isinstance(options.events, Held) else options.events,
        options.event_columns,
        SheetOptions(encoding=options.encoding),
        limit=EVENT_ROWS,
    )
    events, variables, timestamps, notes = _read_events(table, ids, options, problems)
    if not len(events) and isinstance(options, Settings):
        problems.raise_any()
        raise StairwiseError(
            f"No event in {table.name} belongs to an id in the column {options.id!r} of "
            f"{sheet.name}. Ids are compared as text. Check --id and --event-columns."
        )

    events["time"] -= _starts(sheet, options, problems, events, timestamps)[events["row"]]
    events = events.dropna(subset="time")
    if options.horizon is not None:
        # The slack is for timestamps, whose differences in hours are not exact.
        late = events["time"] > options.horizon + 1e-7
        if late.any():
            notes.append(f"{late.sum():,} events after the horizon were left out.")
        events = events[~late]

    # Sorting by all four makes the result independent of the order of the file's rows.
    keys = np.stack([events[key].to_numpy(float) for key in ("value", "variable", "time", "row")])
    keys = keys[:, np.lexsort(keys)]
    value, variable, time, owner = keys[:, np.diff(keys, prepend=np.nan).any(axis=0)]
    packed = np.empty(len(owner), EVENT)
    packed["time"], packed["variable"] = time, variable
    packed["value"] = value.clip(-LARGEST, LARGEST)
    counts = np.bincount(owner.astype(np.int64), minlength=len(ids))
    if not counts.all():
        notes.append(f"{(counts == 0).sum():,} of {len(ids):,} stays have no events.")
    if not isinstance(options, Settings):
        # A study gathers the notes for its report. A prediction has only the log.
        for note in notes:
            log.warning("%s", note)
    elif _begin_late(packed["time"], counts):
        notes.append(
            "Most stays begin long after time 0, so their events share a few time bins. If "
            "the times do not count from each stay's start, give --start, or write them as dates."
        )
    static = read_features(sheet, options, problems)
    return SeriesInputs(packed, counts, variables, static, timestamps, tuple(notes))


def _read_events(
    table: Sheet, ids: pd.Series, options: InputOptions, problems: Problems
) -> tuple[pd.DataFrame, tuple[str, ...], bool, list[str]]:
    """Sound events with the sheet's row of each, the variables' names, the kind of time, notes."""
    names = [table.column(name) for name in options.event_columns] or list(table.frame.columns)
    if len(names) != 4:
        raise StairwiseError(
            f"{table.name} has {len(names)} columns ({', '.join(names[:12])}), but events have "
            "four: id, time, variable and value. Name those with --event-columns."
        )
    id_name, time_name, variable_name, value_name = names
    if (ids == id_name).any():
        raise StairwiseError(f"{table.name} has no header. Add one above: id,time,variable,value")
    stay_of_row, stays = pd.factorize(ids.mask(ids == ""))
    codes, found = pd.factorize(table.cells(id_name))
    stay = stays.get_indexer(found)[codes]
    codes, found = pd.factorize(table.cells(variable_name))
    variable, variables = pd.factorize(found.str.normalize("NFC"), sort=True)
    variable = variable[codes]
    # The faults of times are noted below, against the stay and not the events' own row.
    time_faults = Problems()
    time, timestamps = parse_times(table, time_name, options, time_faults)
    time_faults.drop_rows()
    time_faults.raise_any()
    value, is_word = parse_numbers(table, value_name, options.decimal)

    measured = (stay >= 0) & ~np.isnan(value)
    nameless = (variables == "")[variable]
    faults = {
        "An event's value is not a number. Correct or empty it; give findings number codes.": (
            value_name,
            (stay >= 0) & is_word,
        ),
        "An event has no time that can be read. Give a number or a timestamp.": (
            time_name,
            measured & np.isnan(time),
        ),
        "An event names no variable. Fill it in.": (variable_name, measured & nameless),
    }
    rows = pd.DataFrame({"stay": stay_of_row, "row": np.arange(len(ids))})
    for kind, (column, faulty) in faults.items():
        lines = pd.DataFrame({"stay": stay[faulty], "line": np.flatnonzero(faulty)})
        shown = lines.groupby("stay").head(SHOWN_OF_EACH_KIND).merge(rows)
        cells = table.cells(column)
        for line, row in zip(shown["line"].tolist(), shown["row"].tolist(), strict=True):
            problems.add(
                kind, f"{table.where(line, column)}: {quote(str(cells.iat[line]))}", row=row
            )

    notes = list(table.notes)
    if strangers := np.count_nonzero(stay < 0):
        notes.append(f"{strangers:,} of {len(stay):,} events have an id that the sheet lacks.")
    if spelled_twice(variables):
        notes.append("Some variables differ only in case or spacing. Make them one, if they are.")
    events = pd.DataFrame({"stay": stay, "time": time, "variable": variable, "value": value})
    sound = events[measured & ~nameless & ~np.isnan(time)]
    return sound.merge(rows), tuple(variables), timestamps, notes


def _starts(
    sheet: Sheet, options: InputOptions, problems: Problems, events: pd.DataFrame, timestamps: bool
) -> np.ndarray:
    """When each row's clock starts."""
    rows = range(len(sheet.frame))
    if not options.start:
        first = events.groupby("row")["time"].min().reindex(rows).to_numpy()
        return first if timestamps else np.zeros(len(rows))
    column = sheet.column(options.start)
    starts, dated = parse_times(sheet, column, options, problems)
    if len(events) and not np.isnan(starts).all() and dated != timestamps:
        raise StairwiseError(
            f"The column {column!r} of {sheet.name} holds {'timestamps' if dated else 'numbers'} "
            "and the events' times do not. Give both as timestamps, or both as numbers."
        )
    return starts


def _begin_late(times: np.ndarray, counts: np.ndarray) -> bool:
    ends, counts = np.cumsum(counts)[counts > 0], counts[counts > 0]
    first, last = times[ends - counts], times[ends - 1]
    return bool(len(ends) and np.median(first) > 5 * np.median(last - first) > 0)
