"""What a model can be sent: image files, or rows with certain fields, and perhaps events."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Self

from stairwise._errors import StairwiseError
from stairwise._model.grader import Grader


@dataclass(frozen=True)
class Field:
    """One column that the model reads, as the page's form asks for it."""

    column: str
    form: Literal["line", "text", "number", "choice"]
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Intake:
    """A model that takes images has no fields, so no cell of a request is ever read as a path."""

    takes_images: bool = False
    takes_events: bool = False
    fields: tuple[Field, ...] = ()

    @classmethod
    def of(cls, grader: Grader) -> Self:
        input, config = grader.input, grader.predictor.encoder.config
        if input.kind == "image":
            return cls(takes_images=True)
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
        fields = [
            described.get(column, Field(column, "text" if option == "text" else "line"))
            for column, option in input.columns().items()
        ]
        return cls(takes_events="events" in input.path_options, fields=tuple(fields))
