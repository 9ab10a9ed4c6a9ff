"""The commands that take a saved model: to grade, explain, test, adapt, export or serve."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import pandas as pd

from stairwise._cases.load import CasesLike, SheetLike
from stairwise._errors import StairwiseError, require
from stairwise._files import PathLike, write_text
from stairwise._folders import OutputFolder
from stairwise._inputs.registry import PATIENT_OPTIONS, prediction_options
from stairwise._keywords import EvaluateKeywords, PredictKeywords, RecalibrateKeywords
from stairwise._notes import log_notes, warning_texts
from stairwise._options import LabelOptions, OperatingPointOptions, ReviewOptions
from stairwise._options.base import refuse_unknown, without_none
from stairwise._options.groups import SiteOptions
from stairwise._options.help import OptionHelp, documents, options_of
from stairwise._ordinal.metrics.grades import MEAN
from stairwise._sheets.sheet import Sheet
from stairwise._sheets.writing import check_destination, origin_of, write_output
from stairwise._study.saved import CARD, Saved
from stairwise._study.settings import EVALUATION
from stairwise._torch_settings import load_torch

if TYPE_CHECKING:
    from torch import nn

    from stairwise._api.study import Study
    from stairwise._model.grader import Grader
    from stairwise._model.grades import Graded
    from stairwise._model.model import Model

log = logging.getLogger("stairwise")

# It marks the folder of a recalibration that may be run again. A finished one is never replaced.
UNFINISHED = ".recalibrating"


def evaluate_options() -> list[OptionHelp]:
    groups = LabelOptions, ReviewOptions, SiteOptions
    return [*options_of(groups, without=["sum", *PATIENT_OPTIONS]), *prediction_options()]


def recalibrate_options() -> list[OptionHelp]:
    groups = LabelOptions, OperatingPointOptions, SiteOptions
    return [*options_of(groups, without=["sum", *PATIENT_OPTIONS]), *prediction_options()]


def load(folder: PathLike, *, backbone: nn.Module | None = None) -> Model:
    """Open a model folder. This needs no network, and runs no code from the folder.

    Args:
        folder: A folder that `fit` wrote, or the folder `model` inside a study.
        backbone: For a model that was built on your own module, a module of the same class.

    Returns:
        The model.

    Example:
        >>> stairwise.load(study_folder / "model").levels
        {'grade': [0, 1, 2]}
    """
    load_torch()
    from stairwise._model.model import Model
    from stairwise._study.starts import open_model

    return Model(open_model(Path(folder).expanduser().absolute(), backbone))


@documents(prediction_options())
def predict(
    model: PathLike | Model,
    source: CasesLike,
    *,
    out: PathLike | None = None,
    decoder: str | None = None,
    device: str = "auto",
    grade_unfamiliar: bool = False,
    **options: Unpack[PredictKeywords],
) -> pd.DataFrame:
    """Grade new cases with a saved model.

    Args:
        model: A model, or its folder.
        source: A sheet, a DataFrame, images or texts, as for `Model.predict`.
        out: A file to write the result to: .csv, .tsv, .xlsx or .parquet.
        decoder: Another of the model's fitted decoders.
        device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
        grade_unfamiliar: Also grade a case that is blank, or far from all training cases.
        **options: Where the inputs are and how to read them, if not as in training.

    Returns:
        The input with its grades, as `Model.predict` gives it.

    Example:
        >>> graded = stairwise.predict(study_folder / "model", pd.DataFrame({"dose": [0.2, 2.8]}))
        >>> graded["grade_predicted"].tolist()
        [0, 2]
    """
    if out is not None:
        out = Path(out).expanduser()
        sources = source if isinstance(source, list | tuple) else [source]
        check_destination(out, inputs=[*sources, options.get("events")])
    grader = _grader(model)
    from stairwise._model.grades import grade

    graded = grade(grader, source, decoder, device, options, grade_unfamiliar=grade_unfamiliar)
    log_notes(graded.notes)
    if out is not None:
        write_output(graded.frame, out, _origin(grader, graded), is_private=True)
    return graded.frame


def _origin(grader: Grader, graded: Graded) -> str:
    """Stand for a model and the cases that it graded."""
    return origin_of(grader.checksum, [each.digest() for each in graded.cases.inputs.values()])


def predict_to_file(
    model: Model,
    source: str,
    *,
    out: str,
    decoder: str | None,
    device: str,
    grade_unfamiliar: bool,
    **options: Any,
) -> tuple[int, int]:
    """Do as `predict` does, but count the graded rows and all rows, and hold no large sheet."""
    grader, path = _grader(model), Path(out).expanduser()
    from stairwise._model.grades import grade
    from stairwise._model.streaming import grade_in_parts

    def grade_rows(rows: str | Sheet) -> Graded:
        return grade(grader, rows, decoder, device, options, grade_unfamiliar=grade_unfamiliar)

    check_destination(path, inputs=[source, options.get("events")])
    given = without_none(options)
    if written := grade_in_parts(grader, Path(source).expanduser(), path, grade_rows, given):
        log_notes(written.notes)
        return written.graded, written.rows
    graded = grade_rows(source)
    log_notes(graded.notes)
    write_output(graded.frame, path, _origin(grader, graded), is_private=True)
    return len(graded.cases), len(graded.frame)


def export(model: PathLike | Model, *, out: PathLike, decoder: str | None = None) -> Path:
    """Write a model of images, tables or texts as one ONNX file, and check it in ONNX Runtime.

    This needs the extra `onnx`.

    Args:
        model: A model, or its folder.
        out: The file to write. Its name ends in .onnx.
        decoder: Another of the model's fitted decoders.

    Returns:
        The file's path.

    Example:
        >>> stairwise.export(study_folder / "model", out="grader.onnx").name
        'grader.onnx'
    """
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, extra="onnx", purpose="Export")
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise StairwiseError(f"--out {out}: name a file that ends in .onnx.")
    from stairwise._model.export import write_onnx

    write_onnx(_grader(model), path, decoder)
    return path


def _opened(model: PathLike | Model) -> Model:
    load_torch()
    from stairwise._model.model import Model

    return model if isinstance(model, Model) else load(model)


def _grader(model: PathLike | Model) -> Grader:
    opened = _opened(model)
    from stairwise._model.model import grader_of

    return grader_of(opened)


@documents(prediction_options())
def explain(
    model: PathLike | Model,
    source: SheetLike,
    *,
    out: PathLike,
    decoder: str | None = None,
    device: str = "auto",
    grade_unfamiliar: bool = False,
    **options: Unpack[PredictKeywords],
) -> pd.DataFrame:
    """Grade new cases, and show which parts of each moved its expected rank.

    This writes `explanations.html`, which draws the first 50 cases, and the numbers of all cases:
    `maps.npz` for images, `images.csv` for views, bags and slices, `words.csv` for text,
    `columns.csv` for tables, and `timelines.csv` for series. A positive weight is evidence for a
    higher level.

    Args:
        model: A model, or its folder.
        source: A sheet, a DataFrame, an image or a folder of images.
        out: The folder to write. It must be new, empty, or one that `explain` wrote. Explanations
            of other cases or another model move to its subfolder `earlier`.
        decoder: Another of the model's fitted decoders. It changes the grades, not the weights.
        device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
        grade_unfamiliar: Also grade a case that is blank, or far from all training cases.
        **options: Where the inputs are and how to read them, if not as in training.

    Returns:
        The input with its grades, as `predict` gives it. It is also saved as `grades.csv`.

    Example:
        >>> cases = pd.DataFrame({"dose": [0.2, 2.8]})
        >>> graded = stairwise.explain(study_folder / "model", cases, out="explained")
        >>> (pd.read_csv("explained/columns.csv")["weight"] > 0).tolist()
        [False, True]
    """
    grader = _grader(model)
    from stairwise._explain.folder import PAGE, write_explanations
    from stairwise._model.grades import grade

    OutputFolder.claim(out, PAGE)  # A wrong folder is refused before the work.
    graded = grade(grader, source, decoder, device, options, grade_unfamiliar=grade_unfamiliar)
    log_notes(graded.notes)
    folder = OutputFolder.claim(out, PAGE, origin=_origin(grader, graded))
    with folder.locked():
        write_explanations(grader, graded, folder, device)
    return graded.frame


@documents(evaluate_options())
def evaluate(
    model: PathLike | Model,
    sheet: SheetLike,
    *,
    out: PathLike,
    against: PathLike | Model | Sequence[PathLike | Model] | None = None,
    **options: Unpack[EvaluateKeywords],
) -> Study:
    """Test a saved model on labelled cases that it has not seen, such as another hospital's.

    The model remembers the names of its columns. `target`, `group`, `image` and the like name
    others. Cases that the model was trained on are left out, unless `allow_overlap` is set.

    Args:
        model: A model, or its folder.
        sheet: The label sheet: a file, a DataFrame, or a folder of images per level.
        out: The folder to write `results.csv`, `grades.csv` and `report.html` to. One that holds
            the evaluation of another sheet or model is refused.
        against: Further models to score on the same cases, in the table `models`. A case that any
            of them was trained on is left out for all.
        **options: See below.

    Returns:
        The results, in the same form as a study's. The model's own rows are `recommended`.

    Example:
        >>> new_site = sheet.assign(dose=sheet["dose"] + 0.01)
        >>> results = stairwise.evaluate(study_folder / "model", new_site, out="site-b").results
        >>> bool(results.query("recommended and metric == 'accuracy'")["value"].min() > 0.8)
        True
    """
    grader = _grader(model)
    from stairwise._analyses.against import models_tables
    from stairwise._analyses.rivals import model_names, read_together
    from stairwise._analyses.site import (
        refuse_other_evaluation,
        subject_of,
        write_evaluation,
    )
    from stairwise._api.study import with_notes_logged
    from stairwise._report.page import write_report

    refuse_unknown(options, {each.name: each for each in evaluate_options()})
    given, folder = without_none(options), OutputFolder.claim(out, EVALUATION)
    others: Sequence[PathLike | Model] = []
    if against:
        is_list = isinstance(against, Sequence) and not isinstance(against, str)
        others = cast("Sequence[PathLike | Model]", against if is_list else [against])
    names = model_names([model, *others])
    graders = dict(zip(names, [grader, *map(_grader, others)], strict=True))
    site, rivals = read_together(graders, sheet, given)
    subject = subject_of(grader, model, site, sheet)
    if rivals:
        subject["against"] = ", ".join(f"{x.name} ({x.grader.checksum})" for x in rivals)
    compared = partial(models_tables, names[0], grader, rivals, SiteOptions.pick(given).device)
    with folder.locked():
        refuse_other_evaluation(folder, subject)
        write_evaluation(grader, site, given, folder, subject, [compared])
        write_report(Saved.open(folder.path))
    return with_notes_logged(folder.path, site.notes)


@documents(recalibrate_options())
def recalibrate(
    model: PathLike | Model,
    sheet: SheetLike,
    *,
    out: PathLike,
    **options: Unpack[RecalibrateKeywords],
) -> Model:
    """Refit a model's calibration, decoders, ranges, operating points and referral to a new site.

    The network stays as it is, so 100 to 200 labelled cases are enough. The new model's card gives
    the scores before and after, by cross-validation over these cases.

    Args:
        model: A model, or its folder.
        sheet: The new site's label sheet, as for `evaluate`.
        out: A new folder for the recalibrated model.
        **options: See below.

    Returns:
        The recalibrated model.

    Example:
        >>> new_site = sheet.assign(dose=sheet["dose"] + 0.41)  # The scale is off at this site.
        >>> model = stairwise.recalibrate(study_folder / "model", new_site, out="model-b")
        >>> model.predict(pd.DataFrame({"dose": [1.1]}))["grade_predicted"].tolist()
        [0]
    """
    grader = _grader(model)
    from stairwise._analyses.site import read_site
    from stairwise._model.model import Model
    from stairwise._model.recalibration import recalibrate_to_site
    from stairwise._model.store import model_checksum, save_model
    from stairwise._report.cards import before_and_after, recalibration_card

    refuse_unknown(options, {each.name: each for each in recalibrate_options()})
    given, folder = without_none(options), OutputFolder.claim(out, UNFINISHED, is_private=False)
    site_options, flagging = SiteOptions.pick(given), OperatingPointOptions.pick(given)
    site = read_site(grader, sheet, given)
    result = recalibrate_to_site(grader, site, site_options, flagging)
    with folder.locked():
        OutputFolder.claim(out, UNFINISHED)  # Another run may have finished here meanwhile.
        (folder.path / UNFINISHED).touch()
        card = recalibration_card(
            result.grader, result.scores, site.cases, warning_texts(site.notes)
        )
        write_text(folder.path / CARD, card)
        save_model(result.grader, folder.path, trained_with={"command": "recalibrate"})
        (folder.path / UNFINISHED).unlink()
    metric = result.grader.history.metric
    change = before_and_after(result.scores, MEAN, metric)
    log.info(
        "%s: %s before, and %s after (cross-validated).", metric, change["before"], change["after"]
    )
    return Model(replace(result.grader, checksum=model_checksum(folder.path)))


def serve(
    model: PathLike | Model,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_token: bool = False,
    public_url: str | None = None,
    box: str | Sequence[str] | None = None,
    decoder: str | None = None,
    device: str = "auto",
    grade_unfamiliar: bool = False,
) -> None:
    """Serve a page and a JSON API that grade with a model, until Ctrl-C.

    Every request needs a token: that of the environment variable STAIRWISE_TOKEN, or else a new
    one, which is logged in the link to the page.

    Args:
        model: A model, or its folder.
        host: The address to listen on.
        port: The port to listen on. 0 takes a free one.
        no_token: Let every user of this machine in. Only for a loopback address.
        public_url: The address that browsers use, if a proxy or a container lies between.
        box: Four names, under which a box is asked for with each image: "left,top,right,bottom".
            With "none", a model that was trained on boxes takes images that are cropped already.
        decoder: Another of the model's fitted decoders.
        device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
        grade_unfamiliar: Also grade a case that is blank, or far from all training cases.

    Example:
        >>> stairwise.serve(study_folder / "model", port=8080)  # doctest: +SKIP
    """
    if not host:
        # To a socket, the empty name means every address of the machine.
        raise StairwiseError("--host is empty. Name an address, or leave the option out.")
    grader = _grader(model).reading(without_none({"box": box}))
    from stairwise._serve.access import Access, announce, answer_requests, open_port
    from stairwise._serve.app import make_app

    with open_port(host, port) as listener:
        address, port = listener.getsockname()[:2]
        access = Access.on(address, host, no_token=no_token, public_url=public_url or "")
        app = make_app(grader, access, decoder, device, grade_unfamiliar=grade_unfamiliar)
        announce(address, port, access)
        answer_requests(app, listener)
