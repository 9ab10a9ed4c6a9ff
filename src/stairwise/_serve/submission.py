"""What a model can be sent, and the cases of a request. Nothing in one is ever used as a path."""

from __future__ import annotations

import io
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd
from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import UploadFile

from stairwise import _limits
from stairwise._cases.load import CasesLike
from stairwise._errors import StairwiseError
from stairwise._inputs.base import FormField
from stairwise._keywords import PredictKeywords
from stairwise._model.grader import Grader
from stairwise._options import SheetOptions
from stairwise._serve.wording import renamer
from stairwise._sheets.folders import is_image_name
from stairwise._sheets.formats import check_shape
from stairwise._sheets.sheet import read_sheet

Row = dict[str, str | bool | int | float | None]
FIELD_PREFIX = "column-"
_THOUSANDS_OR_DECIMALS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2},[0-9]{3}\s*")
_SUFFIX = re.compile(r"(\.[a-z0-9]{1,8})?(\.gz)?\Z")


@dataclass(frozen=True)
class Intake:
    """No cell of a request is ever read as a path: a column of images takes only uploads.

    Attributes:
        takes_images: Whether each file is a whole case. There are then no fields.
        bag: The columns that pool the images of a case, which the server fills in.
        usual: The lowest and highest usual value of each column of numbers, where it is known.
        listed_in: If images may come with a sheet of their visits, its columns of files' names.
    """

    takes_images: bool = False
    takes_events: bool = False
    fields: tuple[FormField, ...] = ()
    bag: tuple[str, ...] = ()
    usual: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    listed_in: tuple[str, ...] = ()

    @property
    def has_uploads(self) -> bool:
        """Whether some fields are files. Without a sheet of visits, a request holds one case."""
        return any(field.is_upload for field in self.fields)

    @classmethod
    def of(cls, grader: Grader) -> Self:
        inputs, encoders = grader.inputs, grader.predictor.encoders()
        fields = [field for input in inputs for field in input.form_fields(encoders[input.kind])]
        listed_in = tuple(field.column for field in fields if field.is_upload and grader.visits)
        if [field.form for field in fields] == ["file"]:
            return cls(takes_images=True, listed_in=listed_in)
        bag = tuple(column for column, role in inputs.first.columns().items() if role == "bag")
        takes_events = any("events" in input.path_options for input in inputs)
        usual: dict[str, tuple[float, float]] = {}
        for familiarity in grader.familiarity.values():
            stored = familiarity.usual_values or {}
            numbers = stored.get("static", stored).get("numbers", {})
            usual |= {column: (each["low"], each["high"]) for column, each in numbers.items()}
        return cls(False, takes_events, tuple(fields), bag, usual, listed_in)


class JsonBody(BaseModel):
    """Rows as objects whose keys are the model's columns, and events for a time-series model."""

    model_config = ConfigDict(extra="forbid")

    rows: list[Row] = Field(min_length=1, max_length=_limits.REQUEST_ROWS, fail_fast=True)
    events: list[Row] = Field([], max_length=_limits.EVENT_ROWS, fail_fast=True)


class Upload(NamedTuple):
    """`name` is only shown, and tells a sheet's format by its suffix."""

    name: str
    content: bytes


class Opened(NamedTuple):
    """What `predict` is given. `names` has the sender's name for each of the server's own."""

    source: CasesLike
    options: PredictKeywords
    names: dict[str, str]


@dataclass(frozen=True)
class Submission:
    """The cases of one request. `images` holds, by column, the files of a single case."""

    files: Sequence[Upload] = ()
    rows: Sequence[Row] = ()
    event_files: Sequence[Upload] = ()
    event_rows: Sequence[Row] = ()
    images: Mapping[str, Sequence[Upload]] = field(default_factory=dict)
    from_page: bool = False
    visits: Sequence[Upload] = ()

    @property
    def is_form(self) -> bool:
        """Whether it is the one case that was entered in the page's form."""
        return self.from_page and not self.files

    def open(self, intake: Intake, folder: Path) -> Opened:
        """Write the files to `folder`, under names of the server's own."""
        has_events = bool(self.event_files or self.event_rows)
        if has_events != intake.takes_events:
            raise StairwiseError(
                "This model grades time series. Send their events too, as 'events'."
                if intake.takes_events
                else "This model does not grade time series. Leave the events out."
            )
        if self.visits and not intake.listed_in:
            raise StairwiseError("This model takes no part 'visits'. Leave it out.")
        if (intake.takes_images or self.visits) and not self.files:
            raise StairwiseError(
                "This model grades images, and the server opens no path. Send each image as "
                "a multipart part called 'file'."
            )
        if intake.takes_images and not self.visits:
            return Opened([_as_open_file(upload) for upload in self.files], {}, {})
        options: PredictKeywords = {}
        names = {"the DataFrame": "the form" if self.is_form else "the request"}
        if has_events:
            options["events"] = _table("events", self.event_files, self.event_rows, folder, names)
        if self.visits:
            names["the DataFrame"], options["root"] = "the visits", folder
            return Opened(self._visits(intake, folder, names), options, names)
        if not intake.has_uploads:
            return Opened(_table("sheet", self.files, self.rows, folder, names), options, names)
        if self.files or not self.images:
            raise StairwiseError(self._images_needed(intake))
        options["root"] = folder
        return Opened(self._one_case(intake, folder, names), options, names)

    def _visits(self, intake: Intake, folder: Path, names: dict[str, str]) -> pd.DataFrame:
        """Keep the sheet's cases whose images were sent, and point their rows at those files."""
        try:
            source = _table("visits", self.visits, (), folder, names)
            sheet = read_sheet(source, [*intake.listed_in, *intake.bag], SheetOptions())
            cells = pd.DataFrame({sheet.column(c): sheet.cells(c) for c in intake.listed_in})
            bags = [sheet.cells(column) for column in intake.bag]
        except StairwiseError as error:
            raise StairwiseError(renamer(names)(str(error))) from None
        listed, paths = cells.map(_base_name), {}
        for name, content in self.files:
            if not name or name in paths or len(set(cells.to_numpy()[listed == name])) != 1:
                raise StairwiseError(
                    f"{name}: each image must have a name of its own, and be under "
                    f"{' or '.join(map(repr, intake.listed_in))} in the sheet of visits."
                )
            paths[name] = _new_name()
            names[paths[name]] = name
            (folder / paths[name]).write_bytes(content)
        is_sent = listed.isin(list(paths))
        is_kept = is_sent.any(axis=1)
        if bags:
            is_kept = is_kept.groupby(bags).transform("any")
        # A case would get another grade from only some of its images.
        if len(lacking := cells[is_kept].to_numpy()[((cells != "") & ~is_sent)[is_kept]]):
            raise StairwiseError(
                f"{lacking[0]} was not sent, but another image of its case was. Send all of them."
            )
        frame = sheet.typed.assign(**{str(name): listed[name].map(paths) for name in listed})
        return frame[is_kept].reset_index(drop=True)

    def _images_needed(self, intake: Intake) -> str:
        if self.from_page:
            columns = [repr(each.column) for each in intake.fields if each.is_upload]
            way = ", or else a sheet of visits" if intake.listed_in else ""
            return f"Choose the case's images first, under {' or '.join(columns)}{way}."
        parts = [f"{FIELD_PREFIX}{n} for {each.column!r}" for n, each in enumerate(intake.fields)]
        return (
            "This model needs a case's images, and the server opens no path. Send one case as the "
            f"multipart parts {', '.join(parts)}."
        )

    def _one_case(self, intake: Intake, folder: Path, names: dict[str, str]) -> pd.DataFrame:
        """Write the images, add their names to `names`, and return the sheet of their case."""
        cells = {}
        for each in filter(lambda each: each.is_upload, intake.fields):
            uploads, place = self.images.get(each.column, ()), _new_name()
            if each.form == "file" and len(uploads) > 1:
                raise StairwiseError(f"Send one image for {each.column!r}, not {len(uploads)}.")
            (folder / place).mkdir()
            paths = []
            for count, upload in enumerate(uploads):
                name = f"{place}-{count:04}"
                paths.append(f"{place}/{name}")
                (folder / paths[-1]).write_bytes(upload.content)
                names[paths[-1]] = names[name] = upload.name
            cells[each.column] = paths
            if len(paths) > 1 and not intake.bag:
                cells[each.column] = [place]
                names[place] = f"{uploads[0].name} and {len(uploads) - 1:,} more"
        # The bag's column may also be the id that finds the case's events.
        shared = dict.fromkeys(intake.bag, "the case") | self.rows[0]
        by_row = zip_longest(*cells.values(), fillvalue="")
        rows = [shared | dict(zip(cells, row, strict=True)) for row in by_row]
        return pd.DataFrame(rows, dtype=object)


async def read_submission(request: Request, intake: Intake, *, from_page: bool) -> Submission:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "application/json":
        return _from_json(await request.body())
    if media_type != "multipart/form-data":
        raise HTTPException(415, "Send multipart/form-data with 'file' parts, or application/json.")
    uploads: dict[str, list[Upload]] = {"file": [], "events": [], "visits": []}
    typed: dict[str, str] = {}
    images: dict[str, list[Upload]] = {}
    numbered = enumerate(intake.fields)
    columns = {
        f"{FIELD_PREFIX}{number}": each.column for number, each in numbered if each.is_upload
    }
    async with request.form(
        max_files=_limits.REQUEST_FILES,
        max_fields=_limits.SHEET_COLUMNS,
        max_part_size=_limits.CELL_CHARACTERS,
    ) as parts:
        for name, part in parts.multi_items():
            if isinstance(part, UploadFile) and name in uploads:
                uploads[name].append(Upload(_base_name(part.filename), await part.read()))
            elif isinstance(part, UploadFile) and name in columns:
                upload = Upload(_base_name(part.filename), await part.read())
                images.setdefault(columns[name], []).append(upload)
            elif isinstance(part, str) and name.startswith(FIELD_PREFIX):
                typed[name] = part
            else:
                raise HTTPException(
                    422, "Every part must be a file, with a file name, called 'file' or 'events'."
                )
    rows = [_typed_row(typed, intake)] if typed or images else []
    files, events, visits = uploads.values()
    return Submission(files, rows, events, images=images, from_page=from_page, visits=visits)


def _from_json(content: bytes) -> Submission:
    try:
        body = JsonBody.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"][:3])) or "The body"
        raise HTTPException(
            422,
            f'{place}: {fault["msg"]}. Send {{"rows": [...]}}, with an object of texts, numbers '
            "and nulls for each case.",
        ) from None
    return Submission(rows=body.rows, event_rows=body.events)


def _typed_row(typed: Mapping[str, str], intake: Intake) -> Row:
    """Read the page's form. Its fields are numbered, since a column's name can be any text."""
    row: Row = {}
    for number, each in enumerate(intake.fields):
        row[each.column] = cell = "" if each.is_upload else typed.get(f"{FIELD_PREFIX}{number}", "")
        if each.form == "number":
            row[each.column] = _typed_number(each.column, cell)
    return row


def _typed_number(column: str, text: str) -> float | str:
    """Take either decimal mark, whatever that of the model's training sheet."""
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        whole, decimal = text.strip().replace(",", ""), text.strip().replace(",", ".")
        raise HTTPException(422, f"{column}: {text} may be {whole} or {decimal}. Type one of them.")
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return text


def _new_name() -> str:
    """Make a file's name that no text of the request holds, so that it can be replaced."""
    return f"upload-{secrets.token_hex(6)}"


def _base_name(name: str | None) -> str:
    return re.split(r"[/\\]", name or "")[-1][-255:]


def _as_open_file(upload: Upload) -> io.BytesIO:
    file = io.BytesIO(upload.content)
    file.name = upload.name
    return file


def _table(
    what: str, files: Sequence[Upload], rows: Sequence[Row], folder: Path, names: dict[str, str]
) -> Path | pd.DataFrame:
    """Return the rows, or write the file and add its name to `names`."""
    if len(files) + bool(rows) != 1:
        raise StairwiseError(f"Send the {what} once: as one file, or as rows.")
    if rows:
        check_shape("the request", len(rows), len(set().union(*rows)), _limits.EVENT_ROWS)
        return pd.DataFrame(rows, dtype=object)
    name, content = files[0]
    suffix = _SUFFIX.search(name.lower())
    path = folder / (_new_name() + (suffix[0] if suffix else ""))
    names[path.name] = name or f"the {what}"
    path.write_bytes(content)
    if is_image_name(path):
        raise StairwiseError(f"{name} is an image, but this model reads a sheet, such as a .csv.")
    return path
