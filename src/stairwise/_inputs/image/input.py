"""Images as a kind of input."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, cast

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, model_validator

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Backbone, FormField, Input, Reading, Values
from stairwise._inputs.image.boxes import EDGES, NO_BOX
from stairwise._inputs.image.decoding import WHITE
from stairwise._inputs.image.display import NAMED_WINDOWS, Display, Window
from stairwise._inputs.image.reading import ImageReader, name_of
from stairwise._inputs.image.settling import displayed, suiting_displays
from stairwise._inputs.image.values import ImageSets, ImageValues
from stairwise._notes import Note
from stairwise._options import Mode, SheetOptions
from stairwise._options.base import Accepts, Columns, Location, Names, option
from stairwise._options.presets import DEFAULT_RESNET
from stairwise._options.recipe import Recipe, for_image_heads
from stairwise._sheets.bags import pool_rows
from stairwise._sheets.folders import is_image_name
from stairwise._sheets.sheet import read_sheet

if TYPE_CHECKING:
    from torch import nn

    from stairwise._inputs.encoder import Encoder
    from stairwise._inputs.explanation import Explainer
    from stairwise._inputs.image.encoder import ImageEncoder
    from stairwise._inputs.image.trunks import Trunk

log = logging.getLogger("stairwise")

CONTINUING_AUGMENTATION = {"crop": 0.6, "aspect": 4 / 3, "rotation": 15, "brightness": 0.4}
# Chosen on validation rows with ResNet-18. A transformer keeps the general, lower rate.
CONTINUING_CONVOLUTIONAL_LR = 4e-4
# In a ResNet, this share of the weights is the first convolution and the first stage.
STEM = 0.015
MEASURED_IMAGES = 1000
AUGMENTATIONS = ("rotation", "aspect", "crop", "brightness", "noise", "flip")


def _as_window(value: Any) -> str:
    is_pair = isinstance(value, list | tuple)
    text = ",".join(map(str, value)) if is_pair else str(value).strip().lower()
    return "{:.10g},{:.10g}".format(*Window.parse(text))


def _with_commas(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _unless_none(value: Any) -> Any:
    return () if isinstance(value, str) and value.strip().lower() == NO_BOX else value


BoxColumns = Annotated[Names, BeforeValidator(_unless_none)]
BagColumns = Annotated[str, BeforeValidator(_with_commas), Accepts("str | Sequence[str]")]
WindowText = Annotated[str, BeforeValidator(_as_window), Accepts("str | Sequence[float]")]


class ImageInput(Input):
    """Columns of paths to pictures, DICOM files or volumes."""

    title = "Images"
    kind = selector = "image"
    default_backbone = DEFAULT_RESNET
    modes = ("frozen", "finetune")
    pretrained = True
    column_options = ("image", "bag", "box")
    path_options = ("root",)
    fixed_options = ("window",)
    encoder_options = ("size", "channels", *AUGMENTATIONS, "pairs")

    image: Columns = option(None, "The column of images or volumes, or one per view: front,side.")
    bag: BagColumns | None = option(
        None, "Rows with one value in this column are one case's images. Or several: study,side."
    )
    box: BoxColumns = option(
        (), "Columns of each row's region, in pixels: left,top,right,bottom. Or 'none'."
    )
    window: WindowText | None = option(
        None, f"For CT: centre,width in Hounsfield units, or {', '.join(NAMED_WINDOWS)}."
    )
    root: Location | None = option(None, "The folder that paths start from; else the sheet's.")
    size: int = option(224, "The side of the images as the network sees them.", ge=16, le=2048)
    channels: int | None = option(None, "1 (grey) or 3 (colour); else as the images are.")
    rotation: float = option(10.0, "Fine-tuning: rotate by up to these degrees.", ge=0, le=180)
    aspect: float = option(1.1, "Fine-tuning: stretch by up to this ratio.", ge=1, le=10)
    crop: float = option(0.75, "Fine-tuning: the least share of the area kept.", gt=0, le=1)
    brightness: float = option(0.2, "Fine-tuning: vary brightness by this share.", ge=0, le=1)
    noise: float = option(0.1 / 255, "Fine-tuning: the SD of pixel noise.", ge=0, le=1)
    flip: bool = option(False, "Train on mirror images too, and average over both to grade.")
    pairs: Names = option(
        (), "With --flip: targets that swap in a mirror, if not named for sides: a:b."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.channels not in (None, 1, 3):
            raise ValueError("--channels is 1 or 3.")
        views = len(self.named("image")) or 1
        if len(self.box) not in (0, len(EDGES) * views):
            each = f", for each of the {views} views in turn" if views > 1 else ""
            raise ValueError(f"--box names four columns{each}: left, top, right and bottom.")
        return self

    def _augmentation(self) -> dict[str, Any]:
        """Where a mirror swaps targets, the training loop flips, since it has the labels too."""
        has_pairs = any(":" in pair for pair in self.pairs)
        return self.model_dump(include=set(AUGMENTATIONS)) | {"flip": self.flip and not has_pairs}

    @classmethod
    def applicable_options(cls, mode: Mode) -> set[str]:
        if mode == "frozen":
            return set(cls.model_fields).difference(AUGMENTATIONS) | {"flip"}
        return set(cls.model_fields)

    @classmethod
    def implied_options(cls, source: Path) -> dict[str, Any]:
        if source.is_dir() or is_image_name(source):
            return {"image": "image", "target": ["level"]}
        return {}

    @property
    def is_grouped(self) -> bool:
        """Whether the options give a case several images. A volume does so without any."""
        return bool(self.bag) or len(self.named("image")) > 1

    @property
    def noun(self) -> str:  # type: ignore[override]
        return "case" if self.is_grouped else "image"

    @property
    def source(self) -> str:
        return "images"

    def named(self, option: str) -> list[str]:
        if option == "bag" and self.bag:
            return [name.strip() for name in self.bag.split(",")]
        return super().named(option)

    def remedy(self, option: str) -> str:
        if option == "box":
            return "Name it with --box, or for images that are cropped already, give --box none."
        return super().remedy(option)

    def cached_side(self, mode: Mode) -> int:
        """Return the side at which images are cached. Fine-tuning needs spare pixels for crops."""
        if mode == "frozen":
            return self.size
        return min(2 * self.size, math.ceil(self.size / math.sqrt(self.crop)))

    def pooled(self, reading: Reading, shared: Sequence[str] = ()) -> Reading:
        if not self.bag:
            return reading
        sheet = pool_rows(reading.sheet, self.named("bag"), shared, reading.problems)
        return replace(reading, sheet=sheet)

    def as_trained(self, reading: Reading, encoder: Encoder) -> Reading:
        sets, sheet = encoder.config.get("sets", {}), reading.sheet
        if self.bag and not sets:
            raise StairwiseError("This model grades single images, so it takes no --bag.")
        if len(self.named("image")) != (views := sets.get("roles", 1)):
            raise StairwiseError(
                f"This model reads {views} {'views' if views > 1 else 'image'} of each case. Give "
                "it a sheet, with a column for each in --image, in the order of its training."
            )
        is_folder = sheet.is_listing and sheet.name and len(sheet) > 1
        if sets.get("has_volumes") and is_folder:
            from stairwise._inputs.image.volumes import with_series_as_cases

            return replace(reading, sheet=with_series_as_cases(sheet))
        return reading

    def read(self, reading: Reading, groups: np.ndarray, mode: Mode) -> ImageValues | ImageSets:
        reader = self._reader(
            reading, self.cached_side(mode), [Display()] * len(self.named("image"))
        )
        return reader.read(as_sets=self.is_grouped or None)

    def settled(
        self,
        values: Values,
        training: np.ndarray,
        mode: Mode,
        cache: Path,
        parent: dict[str, Any] | None,
    ) -> Values:
        images = cast(ImageValues | ImageSets, values)
        displays = self._displays(parent) if parent else suiting_displays(images.select(training))
        displays = self._with_window(displays)
        if said := _describe(displays):
            log.info("%s", said)
        return displayed(images, displays, cache, self.cached_side(mode))

    def read_new(self, reading: Reading, encoder: Encoder) -> ImageValues | ImageSets:
        sets = encoder.config.get("sets", {})
        displays = self._displays(encoder.config)
        values = self._reader(reading, encoder.config["side"], displays).read(as_sets=bool(sets))
        if sets.get("has_volumes") and isinstance(values, ImageSets):
            reading.notes.extend(values.orientation_notes(displays))
            if flat := (values.members.counts == 1).sum():
                text = f"The model was trained on volumes. Cases of only one slice: {flat}."
                reading.notes.append(Note("single-slices", text))
        return values

    def present(self, values: Values, encoder: Encoder) -> dict[str, np.ndarray]:
        is_telling = ~cast(ImageValues, values.items()).facts["constant"]
        if not isinstance(values, ImageSets):
            return {"image": is_telling}
        owners, views = np.repeat(np.arange(len(values)), values.members.counts), values.views
        present = np.zeros((len(views), len(values)), bool)
        present[values.members.roles[is_telling], owners[is_telling]] = True
        names = [f"view {view!r}" for view in views] if len(views) > 1 else ["image"]
        return dict(zip(names, present, strict=True))

    def _displays(self, config: dict[str, Any]) -> list[Display]:
        return [Display.of_model(config, role) for role in range(len(self.named("image")))]

    def _with_window(self, displays: list[Display]) -> list[Display]:
        return [each.given(Window.parse(self.window) if self.window else None) for each in displays]

    def _reader(self, reading: Reading, side: int, displays: list[Display]) -> ImageReader:
        displays = self._with_window(displays)
        return ImageReader(reading, self.named("image"), self.root, side, displays, self.box)

    def open_list(self, cases: Sequence[object]) -> tuple[Self, Reading]:
        if self.is_grouped:
            raise StairwiseError(
                "This model grades cases of several images. Give it a sheet or a DataFrame with "
                f"the columns {', '.join(self.columns())}."
            )
        if self.box:
            raise StairwiseError(
                f"Boxes need a sheet or a DataFrame, with the columns {', '.join(self.columns())}. "
                "For images that are cropped already, give --box none."
            )
        names, in_memory = [], {}
        for row, case in enumerate(cases):
            if isinstance(case, str | os.PathLike):
                names.append(str(Path(case).expanduser()))
            else:
                names.append(name_of(case, row))
                in_memory[row] = case
        sheet = read_sheet(pd.DataFrame({"image": names}), (), SheetOptions())
        listing = replace(sheet, name="", folder=self.root or sheet.folder, is_listing=True)
        return self.replace(image="image"), Reading(listing, in_memory=in_memory)

    def fitted_to(self, training: Values) -> Self:
        has_colour = cast(ImageValues, training.items()).colour.any()
        return self.replace(channels=self.channels or (3 if has_colour else 1))

    def has_backbone(self, name: str) -> bool:
        from stairwise._inputs.image.trunks import is_timm_name

        return is_timm_name(name)

    def form_fields(self, encoder: Encoder) -> list[FormField]:
        takes_many = self.bag or encoder.config.get("sets", {}).get("has_volumes")
        images = [FormField(column, "files" if takes_many else "file") for column in self.image]
        return images + [
            FormField(column, "number", hint=f"The box's {edge} edge, in pixels")
            for column, edge in zip(self.box, cycle(EDGES))
        ]

    def backbone(self, name: str, training: Values, mode: Mode) -> Backbone:
        from stairwise._inputs.image.trunks import is_grey, load_trunk

        trunk = load_trunk(name, frozen=mode == "frozen", size=self.size)
        origin = f"{trunk.description['library']}'s pretrained {trunk.description['weights']}"
        channels = 1 if is_grey(trunk) else self.channels
        return _for_cases(self._around(trunk, origin, channels, training, mode), training, mode)

    def own_backbone(self, module: nn.Module, training: Values, mode: Mode) -> Backbone:
        from stairwise._inputs.image.encoder import own_trunk

        trunk = own_trunk(module, self.channels or 3)
        channels = len(trunk.description["mean"])
        backbone = self._around(trunk, "The user's own module", channels, training, mode)
        return _for_cases(backbone, training, mode)

    def _around(
        self, trunk: Trunk, origin: str, channels: int | None, training: Values, mode: Mode
    ) -> Backbone:
        from stairwise._inputs.image.encoder import FROZEN_GRIDS, ImageEncoder

        frozen = mode == "frozen"
        config = {
            "trunk": trunk.description,
            "frozen": frozen,
            "grids": list(FROZEN_GRIDS) if frozen else [1],
            "channels": channels,
            "size": self.size,
            "side": self.cached_side(mode),
            "augmentation": None if frozen else self._augmentation(),
        } | _stored_displays(training)
        encoder = ImageEncoder(trunk, config)
        if frozen:
            grid = max(FROZEN_GRIDS)
            about = (
                f"{origin}, frozen. It was read at {trunk.stages_read()}, and each feature map "
                f"was averaged whole and on a {grid} × {grid} grid."
            )
            recipe, neck = for_image_heads(len(training))
            return Backbone(encoder, about, replace(recipe, mirror=self.flip), neck)
        is_transformer = _has_layer(trunk, "attention")
        lr = 5e-5 if is_transformer else 5e-4
        recipe = Recipe(epochs=20, batch_size=32, lr=lr, weight_decay=0.01, schedule="cosine")
        return Backbone(
            encoder,
            f"{origin}, fine-tuned.",
            replace(recipe, mirror=self.flip),
            refinements={} if is_transformer else _refinements(encoder, lr),
        )

    def explainer(self, encoder: Encoder) -> Explainer:
        from stairwise._inputs.image.explanation import ImageExplainer, SetExplainer

        explainer = ImageExplainer(encoder.config)
        return SetExplainer(explainer) if "sets" in encoder.config else explainer

    @classmethod
    def continuing_options(cls, config: dict[str, Any]) -> dict[str, Any]:
        return {"size": config["size"], "channels": config["channels"], **CONTINUING_AUGMENTATION}

    def continued_backbone(self, encoder: Encoder, training: Values, mode: Mode) -> Backbone:
        if (self.size, self.channels) != (encoder.config["size"], encoder.config["channels"]):
            raise StairwiseError(
                f"The model given as --backbone reads --size {encoder.config['size']} and "
                f"--channels {encoder.config['channels']}. Leave these options out."
            )
        roles = len(training.views) if isinstance(training, ImageSets) else None
        if mode == "finetune" and roles != encoder.config.get("sets", {}).get("roles"):
            raise StairwiseError(
                "The model given as --backbone has other views, bags or volumes than this study, "
                "so its head does not fit. Add --mode frozen to use its backbone alone."
            )
        augmentation = None if mode == "frozen" else self._augmentation()
        encoder = encoder.item_encoder()
        encoder.config |= {"side": self.cached_side(mode), "augmentation": augmentation}
        encoder.config |= _stored_displays(training)
        backbone = super().continued_backbone(encoder, training, mode)
        recipe = replace(backbone.recipe, mirror=self.flip)
        if mode == "finetune" and not _has_layer(encoder, "attention"):
            recipe = replace(recipe, lr=CONTINUING_CONVOLUTIONAL_LR)
        return _for_cases(replace(backbone, recipe=recipe), training, mode)

    @classmethod
    def restore(cls, config: dict[str, Any], module: nn.Module | None) -> Encoder:
        from stairwise._inputs.image.encoder import ImageEncoder, SetEncoder

        own = {name: value for name, value in config.items() if name != "sets"}
        encoder = ImageEncoder.restore(own, module)
        return SetEncoder(encoder, **config["sets"]) if "sets" in config else encoder

    def measure(
        self, values: Values, encoder: Encoder, cache: Path | None
    ) -> dict[str, np.ndarray]:
        sample = np.unique(np.linspace(0, len(values.items()) - 1, MEASURED_IMAGES).astype(int))
        images = cast(ImageValues, values.items()).select(sample)
        pixels = images.pixels(encoder.config["side"], cache)
        lines = []
        for position in range(len(images)):
            grey = pixels.take(np.array([position]), 1)[0, 0] / np.float32(WHITE)
            lines.append((grey.mean(), grey.std(), np.abs(np.diff(grey)).mean()))
        names = ("Brightness, from 0 to 1", "Contrast, as the SD of pixels", "Fine detail")
        measurements = dict(zip(names, np.transpose(lines), strict=True))
        if membership := values.membership():
            measurements["Images per case"] = membership.counts
        return measurements

    def describe(self, mode: Mode) -> str:
        side = self.cached_side(mode)
        colour = {1: " as grey", 3: " in colour"}.get(self.channels or 0, "")
        lut = "and the window" if self.window else "and, for a radiograph, its VOI LUT or window"
        region = "Each image was cut to its row's box, and that" if self.box else "Each whole image"
        reading = (
            f"Images were read{colour} and scaled from 0 to 1; any DICOM file had its modality "
            f"LUT {lut} applied, and was inverted if MONOCHROME1. {region} "
            f"was resized to {side} × {side} pixels (bilinear, antialiased, without "
            "keeping its aspect ratio), and normalised as the backbone expects."
        )
        if mode == "frozen":
            return reading if self.flip else f"{reading} There was no augmentation."
        augmentations = {
            f"rotation (up to {self.rotation:g}°)": self.rotation,
            f"cropping (to at least {100 * self.crop:g}% of the area)": self.crop < 1,
            f"stretching (by up to {self.aspect:.3g})": self.aspect > 1,
            f"brightness (±{100 * self.brightness:g}%)": self.brightness,
            f"pixel noise (SD {self.noise:.2g})": self.noise,
            "horizontal flips": self.flip,
        }
        used = ", ".join(name for name, is_used in augmentations.items() if is_used)
        varied = f"random {used}" if used else "no augmentation"
        return f"{reading} The network was fine-tuned at {self.size} pixels, with {varied}."


def _stored_displays(training: Values) -> dict[str, Any]:
    settled = cast(ImageValues, training.items()).settled
    return {"displays": [each.to_json() for each in settled or [Display()]]}


def _describe(displays: Sequence[Display]) -> str:
    if len(set(displays)) < 2:
        return "".join(each.describe() for each in displays[:1])
    views = enumerate(map(Display.describe, displays), start=1)
    return " ".join(f"View {number}: {said}" for number, said in views if said)


def _has_layer(network: nn.Module, name: str) -> bool:
    return any(name in type(part).__name__.lower() for part in network.modules())


def _refinements(encoder: ImageEncoder, lr: float) -> dict[str, Any]:
    """Suit the fine-tuning of a convolutional network to its weights."""
    description = encoder.trunk.description
    if description["library"] == "own":
        return {"lr": 2 * lr, "stem": 0.0}  # It may have no pretrained stem to keep.
    if _has_layer(encoder, "convnext"):
        # No batch normalisation absorbs a large step, and a wider network needs a smaller one.
        return {"lr": min(round(0.128 / encoder.width, 5), lr), "stem": STEM}
    # The weights of torchvision's first release are small, so a step moves them further.
    is_small = description.get("weights", "").endswith(".tv_in1k")
    return {"lr": lr if is_small else 2 * lr, "stem": STEM}


def _for_cases(backbone: Backbone, training: Values, mode: Mode) -> Backbone:
    """Adapt a backbone of single images to the training cases: their display, and their sets."""
    if said := _describe(cast(ImageValues, training.items()).settled):
        backbone = replace(backbone, about=f"{backbone.about} {said}")
    if not isinstance(training, ImageSets):
        return backbone
    from stairwise._inputs.image.encoder import MOST_TRAINED_IMAGES, SetEncoder

    roles, counts, recipe = len(training.views), training.members.counts, backbone.recipe
    items = "slices" if training.has_volumes else "images"
    about = (
        f"{backbone.about} It read each of a case's {items} (median {np.median(counts):g}, at "
        f"most {counts.max()}). Networks pooled them by attention (Ilse et al., 2018)"
        f"{', with a place for each view' if roles > 1 else ''}; other methods read their mean."
    )
    if mode == "finetune":
        images = np.minimum(counts, MOST_TRAINED_IMAGES).mean()
        recipe = replace(recipe, batch_size=max(round(recipe.batch_size / images), 4))
        if counts.max() > MOST_TRAINED_IMAGES:
            about += f" A training step drew at most {MOST_TRAINED_IMAGES} of them."
    encoder = SetEncoder(cast("ImageEncoder", backbone.encoder), roles, training.has_volumes)
    neck = replace(backbone.neck, roles=roles)
    return replace(backbone, encoder=encoder, about=about, recipe=recipe, neck=neck)
