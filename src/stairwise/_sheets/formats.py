"""From a file's bytes to rows of text. What the rows mean is the business of `sheet`."""

from __future__ import annotations

import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from stairwise import _limits
from stairwise._errors import StairwiseError
from stairwise._spelling import spell

Rows = Iterator[list[str]]

LIKELY_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = [",", ";", "\t", "|"]
_SAMPLE_CHARACTERS = 16_000
_TOO_LARGE = "Keep only the rows and columns that you need."


def check_size(path: Path, size: int) -> None:
    if size > _limits.SHEET_BYTES:
        raise StairwiseError(
            f"{path.name} holds more than the limit of "
            f"{_limits.SHEET_BYTES // _limits.MEGABYTE} MB. {_TOO_LARGE}"
        )


def check_shape(name: str, rows: int, columns: int, limit: int) -> None:
    for count, most, what in (
        (rows, limit, "rows"),
        (columns, _limits.SHEET_COLUMNS, "columns"),
        (rows * columns, _limits.SHEET_CELLS, "cells"),
    ):
        if count > most:
            raise StairwiseError(f"{name} has more than the limit of {most:,} {what}. {_TOO_LARGE}")


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """The text of a file, gzipped or not, and the encoding that it was read in."""
    from charset_normalizer import from_bytes

    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(_limits.SHEET_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StairwiseError(f"{path.name} cannot be unpacked ({error}). Copy it again.") from None
    check_size(path, len(content))
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff"), encoding
        except (LookupError, UnicodeError) as error:
            raise StairwiseError(
                f"{path.name} cannot be read with --encoding {encoding}: {error}. "
                "Try utf-8, utf-16 or cp1252."
            ) from None
    # A sheet full of signs such as (+) and ++ is not prose, so no share of them rules text out.
    matches = from_bytes(
        content, cp_isolation=LIKELY_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    if not matches:
        raise StairwiseError(
            f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. "
            "Name its encoding with --encoding, or save it as 'CSV UTF-8'."
        )
    # Nor may looking more like prose let Windows-1252 beat valid UTF-8, as `best` would.
    match = min(matches, key=lambda match: LIKELY_ENCODINGS.index(match.encoding))
    return str(match), match.encoding


def delimited_rows(text: str, name: str) -> tuple[Rows, str]:
    """The rows of a CSV or TSV text, and its delimiter."""
    from clevercsv import Detector

    sample = text[:_SAMPLE_CHARACTERS].replace("\0", "")
    if len(text) > _SAMPLE_CHARACTERS:
        sample = sample.rpartition("\n")[0] or sample
    if not sample.strip():
        raise StairwiseError(f"{name} is empty. Export it again.")
    dialect = Detector().detect(sample, delimiters=_DELIMITERS)
    if dialect is None:
        raise StairwiseError(
            f"The first rows of {name} do not show what separates its columns. "
            "Save it as a workbook (.xlsx), or as CSV with nothing above the header."
        )
    delimiter = dialect.delimiter or ","
    return _parse(text, delimiter, name), delimiter


def _parse(text: str, delimiter: str, name: str) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), _limits.CELL_CHARACTERS))
    # StringIO would hold four bytes a character.
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")

    def lines() -> Iterator[str]:
        while line := stream.readline(_limits.LINE_CHARACTERS):
            if len(line) == _limits.LINE_CHARACTERS:
                raise StairwiseError(
                    f"{name} has a line of more than the limit of {len(line):,} characters."
                )
            yield line

    # Unless strict, a quotation mark that never closes swallows all later rows in silence.
    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    finished = 0
    try:
        for row in reader:
            finished += 1
            if len(row) > _limits.SHEET_COLUMNS:
                check_shape(name, 0, len(row), 0)
            yield row
    except csv.Error as error:
        raise StairwiseError(
            f"{name}, row {finished + 1} cannot be split into cells ({error}). A cell that starts "
            'with " must end with one, with any " inside it doubled, and hold at most '
            f"{_limits.CELL_CHARACTERS:,} characters. Or save the sheet as a workbook (.xlsx)."
        ) from None


@contextmanager
def _readable(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (StairwiseError, MemoryError):
        raise
    except Exception as error:  # Damaged files surface as any error of the parser's inner layers.
        raise StairwiseError(
            f"{path.name} cannot be read as {kind} ({error}). It may be damaged, protected by a "
            "password, or of another format than its name says. Save it again."
        ) from None


@contextmanager
def open_workbook(path: Path) -> Iterator[dict[str, Any]]:
    """A workbook's worksheets by name."""
    import openpyxl

    with _readable(path, "an Excel workbook"), warnings.catch_warnings(), path.open("rb") as file:
        # These are about styles and validation rules, which do not bear on the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        yield {worksheet.title: worksheet for worksheet in book.worksheets}


def worksheet_rows(worksheet: Any, width: int | None = None) -> Rows:
    """A worksheet's rows, as far right as `width`."""
    # Some exporters state a wrong extent, which would cut rows off.
    worksheet.reset_dimensions()
    for cells in worksheet.iter_rows(max_col=width):
        row = [_shown(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        yield row


def _shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    text = spell(cell.value)
    # The id 007 is often the number 7 in the format 000.
    if cell.data_type == "n" and text.isdigit() and re.fullmatch("0+", cell.number_format):
        return text.zfill(len(cell.number_format))
    return text


def read_parquet(path: Path, limit: int) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _readable(path, "Parquet"), path.open("rb") as file:
        facts = pq.read_metadata(file)
        check_shape(path.name, facts.num_rows, facts.num_columns, limit)
        groups = map(facts.row_group, range(facts.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        # As dictionaries, repeated texts take no more room than in the file.
        texts = [
            field.name
            for field in pq.read_schema(file)
            if pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
        ]
        table = pq.ParquetFile(file, read_dictionary=texts).read()
        frame: pd.DataFrame = table.to_pandas(integer_object_nulls=True)
    repeated = (
        frame[name].cat.categories.astype(str).str.len().to_numpy()[codes[codes >= 0]].sum()
        for name in frame.select_dtypes("category")
        for codes in [frame[name].cat.codes.to_numpy()]
    )
    check_size(path, int(sum(repeated)))
    return frame
