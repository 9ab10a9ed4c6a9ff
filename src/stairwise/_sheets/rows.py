"""Finding the header among a file's rows, and making a table of the rows below it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stairwise import _limits
from stairwise._errors import Problems, StairwiseError
from stairwise._sheets.escaping import unguard
from stairwise._sheets.formats import check_shape
from stairwise._spelling import fold, spell

_BATCH_ROWS = 500
_ROW = pa.list_(pa.string())


class Header(NamedTuple):
    """A header's row number from 1, its cells, and whether it has every column asked for."""

    line: int
    titles: list[str]
    is_complete: bool


def column_key(name: str) -> str:
    """Return a column's name without differences in case, spaces and underscores."""
    return re.sub(r"[ _]+", " ", fold(name))


def find_header(rows: Iterable[Sequence[object]], named: Sequence[str]) -> Header:
    """Return the first row that has all the named columns, or else the most likely header."""
    wanted = set(map(column_key, named))
    best, best_score = Header(0, [], False), (0, 0)
    for line, row in enumerate(islice(rows, _limits.HEADER_ROWS), 1):
        titles = list(map(spell, row))
        keys = [column_key(unguard(title)) for title in titles if title.strip()]
        # Titles above a table seldom fill three cells.
        score = (len(wanted.intersection(keys)), min(len(keys), 3))
        if score > best_score:
            best, best_score = Header(line, titles, wanted.issubset(keys)), score
        if wanted and best.is_complete:
            break
    return best


def table_below(
    header: Header, rows: Iterable[list[str]], name: str, limit: int
) -> tuple[pd.DataFrame, int]:
    """Return the rows below the header that are not blank, and how many of them were short.

    The table is indexed by row number, and its columns by position. It has no rows if the header
    lacks a column, since the caller then only reports that column.
    """
    if not header.line:
        raise StairwiseError(f"{name} has no header in its first {_limits.HEADER_ROWS} rows.")
    width = len(header.titles)
    body = islice(rows, header.line, None if header.is_complete else 0)
    batches, filled, total, kept = [], [np.zeros(0, bool)], 0, 0
    while batch := list(islice(body, _BATCH_ROWS)):
        batches.append(pa.array(batch, _ROW))
        filled.append(_has_text(batches[-1]))
        total, kept = total + len(batch), kept + filled[-1].sum()
        # A blank row counts as a quarter of a row towards the limit.
        check_shape(name, max(kept, total // 4), width, limit)
    is_filled = np.concatenate(filled)
    lines = header.line + 1 + np.flatnonzero(is_filled)
    table = pa.chunked_array(batches, _ROW).combine_chunks().filter(is_filled)
    lengths, starts = table.value_lengths().to_numpy(), table.offsets.to_numpy()[:-1]
    is_long = lengths > width
    problems = Problems()
    for line in lines[is_long][_has_text(pc.list_slice(table.filter(is_long), width))]:
        problems.add(
            f"Rows have more cells than the header's {width}. Put quotation marks around cells "
            "that hold the separator, or name every column:",
            f"{name}, row {line}",
        )
    problems.raise_any()
    columns = (table.values.take(pa.array(starts + i, mask=lengths <= i)) for i in range(width))
    frame = pd.concat([column.fill_null("").to_pandas() for column in columns], axis=1)
    return frame.set_axis(lines), int((lengths < width).sum())


def _has_text(rows: pa.Array) -> np.ndarray:
    joined = pc.utf8_trim_whitespace(pc.binary_join(rows, ""))
    return pc.binary_length(joined).to_numpy() > 0
