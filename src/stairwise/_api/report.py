"""Draw a study's report and model card from its saved results."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from stairwise._api.request import PathLike
from stairwise._cohort.cohort import Dataset, read_dataset
from stairwise._errors import StairwiseError
from stairwise._files import write_text
from stairwise._inputs.image.values import ImageInputs, read_image
from stairwise._options import Settings
from stairwise._report.card import model_card
from stairwise._report.page import write_report
from stairwise._study.saved import CARD, Saved
from stairwise._study.workspace import Workspace

THUMBNAIL = (384, 384)


def report(folder: PathLike, *, gallery: int = 0) -> Path:
    """Redraw `report.html`, and return its path.

    `gallery` adds that many of the worst disagreements, with their patients' ids and images.
    That alone needs the study's data again.
    """
    study = Saved(Path(folder))
    gallery = Settings.of(gallery=gallery).gallery
    return write_documents(study, _same_data(study) if gallery else None, gallery=gallery)


def write_documents(study: Saved, dataset: Dataset | None, *, gallery: int) -> Path:
    if (study.folder / "model").is_dir():
        write_text(study.folder / "model" / CARD, model_card(study))
    return write_report(study, gallery=_cases(study, dataset, gallery) if dataset else ())


def _same_data(study: Saved) -> Dataset:
    plan = Workspace(study.folder).stored_plan()
    if study.sheet and plan:
        dataset = read_dataset(study.sheet, study.settings)
        if dataset.fingerprint.items() <= plan["data"].items():
            return dataset
    raise StairwiseError(
        "The gallery needs the study's data as it was, in the sheet that study.toml names. "
        "Restore it or, if it was a DataFrame, call compare again with gallery=N."
    )


def _cases(study: Saved, dataset: Dataset, count: int) -> list[tuple[str, bytes | None]]:
    cases = []
    worst = study.table("disagreements").head(count)
    for row, target, truth, predicted in worst[["row", "target", "truth", "predicted"]].to_numpy():
        position, levels = np.searchsorted(dataset.rows, row), dataset.scales[target].levels
        who = [f"{study.settings.group} {dataset.groups[position]}"] if study.settings.group else []
        picture = None
        if isinstance(dataset.inputs, ImageInputs):
            path = Path(dataset.inputs.paths[position])
            who, picture = [*who, path.name], _thumbnail(path)
        where = ", ".join([f"Data row {row + 1}", *who])
        cases.append(
            (f"{where}. {target}: labelled {levels[truth]}, graded {levels[predicted]}.", picture)
        )
    return cases


def _thumbnail(path: Path) -> bytes:
    pixels = (read_image(path) * 255).round().astype(np.uint8)
    picture = Image.fromarray(pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1))
    picture.thumbnail(THUMBNAIL)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
