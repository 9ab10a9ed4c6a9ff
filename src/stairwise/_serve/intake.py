"""What a model can be sent: image files, or cases with certain fields, and perhaps events."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Self

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Input
from stairwise._model.grader import Grader


@dataclass(frozen=True)
class Field:
    """One column that the model reads, as the page's form asks for it."""

    column: str
    form: Literal["line", "text", "number", "choice", "file", "files"]
    choices: tuple[str, ...] = ()

    @property
    def is_upload(self) -> bool:
        return self.form in ("file", "files")


@dataclass(frozen=True)
class Intake:
    """No cell of a request is ever read as a path: a column of images takes only uploads.

    Attributes:
        takes_images: Whether each file is a whole case. There are then no fields.
        bag: The column that pools the images of a case, which the server fills in.
    """

    takes_images: bool = False
    takes_events: bool = False
    fields: tuple[Field, ...] = ()
    bag: str | None = None

    @property
    def has_uploads(self) -> bool:
        """Whether some fields are files. A request then holds one case."""
        return any(field.is_upload for field in self.fields)

    @classmethod
    def of(cls, grader: Grader) -> Self:
        input, encoder = grader.input, grader.predictor.encoder
        if input.kind == "image" and "sets" not in encoder.config:
            return cls(takes_images=True)
        parts = zip(input.parts(), encoder.parts(), strict=True)
        fields = [field for part, own in parts for field in _fields(part, own.config)]
        bag = next((column for column, role in input.columns().items() if role == "bag"), None)
        return cls(takes_events="events" in input.path_options, fields=tuple(fields), bag=bag)


def _fields(input: Input, config: dict[str, Any]) -> list[Field]:
    if input.kind == "image":
        takes_many = input.named("bag") or config.get("sets", {}).get("has_volumes")
        return [Field(column, "files" if takes_many else "file") for column in input.named("image")]
    if set(input.path_options) - {"events"}:
        raise StairwiseError(
            f"A model of {input.source} reads files that its sheet names, so it cannot be "
            "served. Grade with `stairwise predict`."
        )
    features = config.get("static", config)
    described = {
        each["name"]: Field(each["name"], "number") for each in features.get("numbers", ())
    }
    for each in features.get("categories", ()):
        form: Literal["choice", "line"] = "choice" if each["values"] else "line"
        described[each["name"]] = Field(each["name"], form, tuple(each["values"]))
    return [
        described.get(column, Field(column, "text" if option == "text" else "line"))
        for column, option in input.columns().items()
    ]
