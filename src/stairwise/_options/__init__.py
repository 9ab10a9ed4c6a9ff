"""Every option, once. The flags, the TOML file and the Python keywords all come from here."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    model_validator,
)

from stairwise._errors import StairwiseError, unknown

Kind = Literal["image", "text", "table", "series"]
Metric = Literal[
    "kappa", "kappa-linear", "kappa-quadratic", "accuracy", "mae", "macro-mae", "bce", "emd", "cost"
]


class Held:
    """A DataFrame where a path could stand. Unlike the frame, it has a truth value."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame


def _held(value: Any) -> Any:
    return Held(value) if hasattr(value, "columns") else value


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _names(value: Any) -> list[str]:
    items = _items(str(value) if isinstance(value, os.PathLike | int) else value)
    if not hasattr(items, "__iter__"):
        raise ValueError("give a list, or names with commas between them")
    return [str(item) for item in items]


def _rows(value: Any) -> Any:
    if isinstance(value, str):
        return [_items(row) for row in value.split(";")]
    return value.tolist() if hasattr(value, "tolist") else value


def _each_target(convert: Any) -> BeforeValidator:
    return BeforeValidator(
        lambda value: (
            {name: convert(item) for name, item in value.items()}
            if isinstance(value, Mapping)
            else convert(value)
        )
    )


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Levels = Annotated[tuple[str, ...] | dict[str, tuple[str, ...]], _each_target(_names)]
Matrix = tuple[tuple[float, ...], ...]
Costs = Annotated[Matrix | dict[str, Matrix], _each_target(_rows)]
Events = Annotated[Path | InstanceOf[Held], BeforeValidator(_held)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, lt=1)]


def _option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Validate keywords, where None means "not given", and name each mistake by its flag."""
        for name in options.keys() - cls.model_fields.keys():
            raise unknown("option", name, cls.model_fields)
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            faults: dict[str, str] = {}
            for fault in error.errors():
                name = str(fault["loc"][0]) if fault["loc"] else ""
                where = f"{flag(name)} {options[name]}: " if name else ""
                faults.setdefault(name, where + fault["msg"].removeprefix("Value error, "))
            raise StairwiseError("\n".join(faults.values())) from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class SheetOptions(Options):
    """How a sheet is opened."""

    worksheet: str | None = _option(None, "The worksheet to read, where a workbook has several.")
    encoding: str | None = _option(None, "The text encoding, such as cp1252, if not detected.")
    decimal: Literal[".", ","] | None = _option(None, "The decimal mark, if numbers leave doubt.")
    date_order: Literal["dmy", "mdy"] | None = _option(None, "How to read dates like 01/02/2024.")


class ScoreOptions(SheetOptions):
    truth: Names = _option((), "The column of true grades, or several: a,b.", min_length=1)
    pred: Names = _option((), "The column of given grades, or several: a,b.", min_length=1)
    levels: Names | None = _option(None, "The scale, lowest first: 'None,(+),+,++,+++'.")
    group: str | None = _option(None, "The column that the intervals resample: the patient.")
    by: str | None = _option(None, "A column of subgroups, such as site or sex.")
    out: Path | None = _option(None, "A sheet to write the scores to.")
    resamples: int = _option(2000, "Resamples behind each 95% interval.", ge=100, le=100_000)
    seed: int = _option(0, "The seed of the resamples.", ge=0, lt=2**31)


class InputOptions(SheetOptions):
    """Where the inputs are. A saved model remembers these, less the paths."""

    # What the network was built on cannot be changed at prediction.
    FIXED: ClassVar = frozenset({"features", "categories", "horizon"})

    image: str | None = _option(None, "The column of image paths.")
    root: Path | None = _option(None, "The folder that image paths count from; else the sheet's.")
    text: str | None = _option(None, "The column of texts.")
    features: Names = _option((), "Table columns: a,b or 'rest' for all not otherwise named.")
    categories: Names = _option((), "Features to read as categories, though they hold numbers.")
    events: Events | None = _option(None, "A long table of id, time, variable and value.")
    id: str | None = _option(None, "The sheet's column that matches the events' id.")
    event_columns: Names = _option((), "The events' id, time, variable and value columns.")
    start: str | None = _option(None, "The column of each stay's start; else its first timestamp.")
    horizon: Positive | None = _option(None, "Leave out later events; in hours for timestamps.")

    @property
    def kind(self) -> Kind:
        if self.image or self.text:
            return "image" if self.image else "text"
        return "series" if self.events or self.id else "table"

    @property
    def pretrained(self) -> bool:
        """Whether the backbone starts from given weights, not from a fit to the data."""
        return self.kind in ("image", "text")


class Settings(InputOptions):
    """All that a study needs. A default of None depends on the data, the mode or the backbone."""

    target: Names = _option((), "The graded columns: a,b.")
    levels: Levels | None = _option(None, "The scale, lowest first: 'None,(+),+,++,+++'.")
    group: str | None = _option(None, "The column that must not straddle a split: the patient.")
    skip_bad_rows: bool = _option(False, "Leave out rows that have a fault, and list them.")

    test: Share | Literal["all"] = _option(0.2, "The share of groups to test on, or 'all'.")
    folds: int = _option(5, "How many folds to cut.", ge=2, le=100)
    split: str | None = _option(None, "A column of train, val and test to use as the split.")
    time: str | None = _option(None, "A column of dates: test on the latest groups.")
    test_from: str | None = _option(None, "With --time: test on the groups from this date on.")

    methods: Names = _option(("paper", "condor", "coral", "softmax"), "Methods, 'paper' or 'all'.")
    backbone: Names = _option((), "timm names, Hugging Face names or folders: a,b.")
    mode: Literal["frozen", "finetune"] | None = _option(None, "Train heads only, or everything.")
    metric: Metric = _option("kappa-quadratic", "What to recommend by; cost if given --costs.")
    costs: Costs | None = _option(None, "Costs by true (row) and given level: '0,1;5,0'.")
    coverage: Share = _option(0.9, "How often an interval of levels should hold the truth.")
    resamples: int = _option(2000, "Resamples behind each 95% interval.", ge=100, le=100_000)
    seed: int = _option(0, "The seed of the split and of the training.", ge=0, lt=2**31)
    repeats: int = _option(1, "Seeds per fold.", ge=1, le=100)

    epochs: Count | None = _option(None, "Passes over the training rows, at most.")
    batch_size: Count | None = _option(None, "Rows per step.")
    lr: Positive | dict[str, Positive] | None = _option(None, "The initial learning rate.")
    weight_decay: float | None = _option(None, "The optimiser's weight decay.", ge=0)
    optimizer: Literal["adamw", "adam", "sgd"] | None = _option(None, "The optimiser.")
    schedule: Literal["cosine", "constant"] | None = _option(None, "The learning rate's course.")
    patience: Count | None = _option(None, "Stop after this many epochs without a gain.")
    class_weight: Literal["balanced"] | None = _option(
        None, "Weigh all levels equally in the loss."
    )

    size: int = _option(224, "The side of the images as the network sees them.", ge=16, le=2048)
    channels: int | None = _option(None, "1 (grey) or 3 (colour); else as the images are.")
    rotation: float = _option(15.0, "Fine-tuning: rotate by up to these degrees.", ge=0, le=180)
    aspect: float = _option(4 / 3, "Fine-tuning: stretch by up to this ratio.", ge=1, le=10)
    crop: float = _option(0.08, "Fine-tuning: the least share of the area kept.", gt=0, le=1)
    brightness: float = _option(0.4, "Fine-tuning: vary brightness by this share.", ge=0, le=1)
    noise: float = _option(0.1 / 255, "Fine-tuning: the SD of pixel noise.", ge=0, le=1)
    flip: bool = _option(False, "Fine-tuning: mirror half of the images, left to right.")
    steps: int = _option(50, "Series: the most time bins per stay.", ge=1, le=2000)

    device: str = _option("auto", "cpu, cuda, cuda:1 or mps; auto takes the best one present.")
    workers: Count | None = _option(None, "Start a local Dask cluster of this many workers.")
    scheduler: str | None = _option(None, "Join the Dask scheduler at this address.")
    cache: Path | None = _option(None, "The folder for decoded images and embeddings.")
    gallery: int = _option(0, "Show this many of the worst disagreements.", ge=0, le=200)

    @model_validator(mode="before")
    @classmethod
    def _aim_at_costs(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Whoever gives costs, and no metric, wants the cheapest model."""
        return given if given.get("costs") is None else {"metric": "cost", **given}

    @model_validator(mode="after")
    def _agree(self) -> Self:
        given = [n for n in ("image", "text", "events") if getattr(self, n)]
        if self.features and not (self.events or self.id):
            given.append("features")
        mistakes = {
            f"Give one kind of input, not {' and '.join(map(flag, given))}.": len(given) > 1,
            "--events needs --id, the column that they match.": self.events and not self.id,
            "--event-columns takes four names: id, time, variable and value.": (
                len(self.event_columns) not in (0, 4)
            ),
            "--test-from needs --time, the column of dates.": self.test_from and not self.time,
            "Choose one of --split, --time and --test all.": (
                bool(self.split) + bool(self.time) + (self.test == "all") > 1
            ),
            "Choose one of --workers and --scheduler.": self.workers and self.scheduler,
            "--metric cost needs --costs.": self.metric == "cost" and self.costs is None,
            "--channels is 1 or 3.": self.channels not in (None, 1, 3),
            "--target names a column twice.": len(set(self.target)) < len(self.target),
            "--methods needs at least one name.": not self.methods,
        }
        for message, made in mistakes.items():
            if made:
                raise ValueError(message)
        return self
