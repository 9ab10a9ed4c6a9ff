"""The commands that read a label sheet for training: check, compare, fit and the demo."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

import pandas as pd

from stairwise._api.models import load
from stairwise._api.report import write_documents
from stairwise._api.study import Study, with_notes_logged
from stairwise._cases.description import level_counts, sides_of, split_table
from stairwise._cases.load import SheetLike
from stairwise._cases.proposal import Proposal, is_listing, propose
from stairwise._demo import FINDINGS, LEVELS, draw_phantoms
from stairwise._errors import SHOWN_OF_EACH_KIND, StairwiseError
from stairwise._evaluation.referral import NONE_QUALIFIES
from stairwise._files import PARTIAL, PathLike, atomic, sweep, write_text
from stairwise._folders import PHANTOMS, OutputFolder
from stairwise._keywords import CompareKeywords, FitKeywords
from stairwise._notes import Note, gravest_first, log_notes, warning_texts
from stairwise._options import flag
from stairwise._options.base import without_none
from stairwise._options.help import documents
from stairwise._ordinal.methods import Method
from stairwise._progress import Progress, listening
from stairwise._report.cards import untested_card
from stairwise._study.data import StudyData, read_study_data
from stairwise._study.migrate import PLAN
from stairwise._study.plan import Plan, make_plan
from stairwise._study.record import (
    FIT_PLAN,
    adopt_trainings,
    earlier_methods,
    make_record,
    read_record,
    refuse_other_model,
    request_key,
    resolved_options,
    results_key,
    stored_settings,
)
from stairwise._study.request import Request, read_request
from stairwise._study.saved import CARD, PLACEMENT, REPORT, Saved, record_path
from stairwise._study.settings import (
    NOT_IN_FIT,
    SETTINGS,
    TEST_OPTIONS,
    study_options,
    write_settings,
)
from stairwise._threads import within_quota
from stairwise._torch_settings import load_torch

log = logging.getLogger("stairwise")


@dataclass(frozen=True)
class Checked:
    """What `stairwise.check` found.

    Attributes:
        levels: The number of rows by target, level and side of the split.
        splits: Each row's side and fold, as in a study's `splits.csv`.
        runs: What `compare` would train: a line per input, backbone, mode and method.
        notes: Doubts about the data that would not stop a study, gravest first.
        skipped: With `skip_bad_rows`, why each row was left out, by its position in the sheet.

    Example:
        >>> stairwise.check(sheet, features="dose", target="grade").skipped
        {}
    """

    levels: pd.DataFrame
    splits: pd.DataFrame
    runs: pd.DataFrame
    notes: list[Note]
    skipped: dict[int, str]

    @property
    def warnings(self) -> list[str]:
        """The sentences of the notes."""
        return warning_texts(self.notes)


@overload
def check(  # type: ignore[overload-overlap]
    sheet: SheetLike, *, worksheet: str | None = None, encoding: str | None = None
) -> Proposal | Checked: ...
@overload
def check(
    sheet: SheetLike | None = None,
    *,
    config: PathLike | None = None,
    **options: Unpack[CompareKeywords],
) -> Checked: ...
@documents(study_options())
def check(
    sheet: SheetLike | None = None,
    *,
    config: PathLike | None = None,
    **options: Unpack[CompareKeywords],
) -> Proposal | Checked:
    """Read and check the data as `compare` does, and train nothing.

    Given only a sheet, it lists the columns and proposes the options of a first study instead.

    Args:
        sheet: The label sheet: a file, a DataFrame, or a folder of images per level.
        config: A TOML file of options. Keywords win over it.
        **options: Those of `compare`; see below.

    Returns:
        The counts of the levels, the split and any warnings; or the proposal.

    Raises:
        StairwiseError: It lists every problem that was found.

    Example:
        >>> checked = stairwise.check(sheet, features="dose", target="grade", test=0.2)
        >>> checked.levels["test"].tolist()
        [6, 6, 6, 0]
    """
    given = without_none(options)
    is_bare = config is None and given.keys() <= {"worksheet", "encoding"}
    if is_bare and sheet is not None and not is_listing(sheet):
        return propose(sheet, **given)
    request = replace(read_request(sheet, None, config, options), out=None)
    data = _read(request, list_all=True)
    runs = pd.DataFrame(map(asdict, make_plan(request, data.options).runs))
    return Checked(
        levels=level_counts(data.graded, sides_of(data.partitions)),
        splits=split_table(data.cases, data.partitions),
        runs=runs[["input", "backbone", "mode", "method"]],
        notes=gravest_first([*data.notes, *filter(None, [data.revision])]),
        skipped=data.skipped,
    )


def _read(request: Request, *, list_all: bool = False) -> StudyData:
    """Read the data, and log its notes and its first skipped rows, or all of them."""
    data = read_study_data(request)
    log_notes([*data.notes, *filter(None, [data.revision])])
    reasons = list(data.skipped.values())
    shown = reasons if list_all else reasons[:SHOWN_OF_EACH_KIND]
    for reason in shown:
        log.warning("Skipped: %s", reason)
    if len(shown) < len(reasons):
        log.warning("Skipped %d more rows, which skipped.csv lists.", len(reasons) - len(shown))
    return data


if TYPE_CHECKING:
    from stairwise._model.model import Model
    from stairwise._study.train import Trainer


@documents(study_options())
def compare(
    sheet: SheetLike | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[CompareKeywords],
) -> Study:
    """Train several methods on the same folds, score them, and keep the best model.

    Called again with the same `out`, it trains only what is new, also after a change of options.
    If the sheet was corrected or has grown, every known patient stays on their side of the split.
    Results that are replaced are kept in the subfolder `earlier`.

    Args:
        sheet: The label sheet: a file, a DataFrame, or a folder of images per level.
        out: The folder to write the results, the report and the model to.
        config: A TOML file of options. Keywords win over it.
        progress: Called with each `Progress` event. To cancel, raise any error in it. Finished
            work is kept.
        **options: See below. `target` and an input, such as `image`, are needed.

    Returns:
        The finished study.

    Example:
        >>> study = stairwise.compare(
        ...     sheet, features="dose", target="grade", methods="condor,coral", test=0.2, out="runs"
        ... )
        >>> sorted(set(study.results["method"]))
        ['condor', 'coral']
    """
    with listening(progress):
        return _compare(read_request(sheet, out, config, options))


def estimate(sheet: SheetLike, *, out: PathLike, **options: Any) -> tuple[str, list[Note]]:
    """Say what `compare` would train and how long that would take, with its notes on the data."""
    request = read_request(sheet, out, options.pop("config", None), options)
    record = read_record(OutputFolder(request.folder, PLAN))
    is_known = _finished_study(request.folder) is not None
    methods = earlier_methods(record, request.options.inputs.kinds) if is_known else {}
    trainer = _trainer(*_planned(request, record, methods))
    from stairwise._study.budget import describe_work

    with within_quota():
        (work, notes), data = describe_work(trainer), trainer.data
    return work, gravest_first([*data.notes, *filter(None, [data.revision]), *notes])


def _compare(request: Request, notes: Sequence[Note] = ()) -> Study:
    # A study is also known by its split, since its trainings may have been deleted to save space.
    placement = record_path(request.folder, PLACEMENT)
    is_bare = placement.is_file() and not (request.folder / PLAN).exists()
    sign = placement.relative_to(request.folder).as_posix() if is_bare else PLAN
    folder = OutputFolder.claim(request.folder, sign)
    record = read_record(folder)
    earlier = _finished_study(folder.path)
    methods = earlier_methods(record, request.options.inputs.kinds) if earlier else {}
    request = _with_operating_point(request, earlier)
    request, data, plan = _planned(request, record, methods, notes)
    key = earlier.summary.request_key if earlier and earlier.is_whole() else ""
    if key and key == request_key(request, data, plan) and (folder.path / REPORT).exists():
        log.info("This study is finished already.")
    else:
        _carry_out(_trainer(request, data, plan), folder, record, earlier)
    return with_notes_logged(folder.path, [*data.notes, *filter(None, [data.revision])], request)


def _carry_out(
    trainer: Trainer, folder: OutputFolder, record: Mapping[str, Any], earlier: Saved | None
) -> None:
    from stairwise._analyses.study import write_study
    from stairwise._study.finish import finish

    with folder.locked(), within_quota():
        key = results_key(trainer)
        if key and earlier and earlier.summary.key == key and earlier.is_whole():
            log.info("This study is finished already.")
        else:
            adopt_trainings(record, trainer)
            write_text(
                folder.path / PLAN, json.dumps(make_record(trainer), indent=1), is_private=True
            )
            if not record_path(folder.path, PLACEMENT).exists() and not earlier:
                write_settings(folder.path / SETTINGS, stored_settings(trainer))
            write_study(finish(trainer), folder, key, earlier)
            trainer.prune()
        if not (folder.path / REPORT).exists():
            gallery = trainer.options.selection.gallery
            write_documents(Saved.open(folder.path), trainer.data, gallery=gallery)


def _with_operating_point(request: Request, earlier: Saved | None) -> Request:
    """Keep the aims of the study's flag and of its referral, unless the user gives others."""
    if not earlier:
        return request
    now, before = request.options.operating_point, earlier.options.operating_point
    point = before if now.flag_from is None else now
    point = point.replace(max_error=now.max_error or before.max_error)
    options = replace(request.options, operating_point=point)
    return replace(request, options=options, asked=request.asked | without_none(dict(point)))


def _finished_study(folder: Path) -> Saved | None:
    try:
        return Saved.open(folder)
    except StairwiseError:
        return None


def _planned(
    request: Request,
    record: Mapping[str, Any],
    methods: Mapping[str, Sequence[str]],
    notes: Sequence[Note] = (),
) -> tuple[Request, StudyData, Plan]:
    """Read the data, and plan the runs."""
    if ("time_limit" in request.asked or request.tries_mirror) and not request.is_repeat:
        load_torch()
        from stairwise._study.tailoring import tailored

        request = tailored(request, record)
    data = _read(request, list_all=not request.has_test)
    data.notes[:0] = notes
    return request, data, make_plan(request, data.options, methods)


def _trainer(request: Request, data: StudyData, plan: Plan) -> Trainer:
    # PyTorch is loaded only now, so that a mistake in the data is reported without waiting for it.
    load_torch()
    from stairwise._study.train import Trainer

    trainer = Trainer(plan, data, request)
    for name in sorted(request.asked.keys() - resolved_options(trainer).keys()):
        log.warning("Nothing that is trained here has a use for %s.", flag(name))
    return trainer


@documents(study_options(without=NOT_IN_FIT))
def fit(
    sheet: SheetLike | None = None,
    *,
    method: str | Method | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[FitKeywords],
) -> Model:
    """Train one method's folds with no test set, and save their average as a model.

    Args:
        sheet: The label sheet: a file, a DataFrame, or a folder of images per level.
        method: A name from `stairwise.methods()`. The default is "condor".
        out: The model folder to write.
        config: A TOML file of options. Keywords win over it.
        progress: Called with each `Progress` event. To cancel, raise any error in it. Finished
            work is kept.
        **options: See below. `target` and an input, such as `image`, are needed.

    Returns:
        The saved model.

    Example:
        >>> model = stairwise.fit(sheet, features="dose", target="grade", epochs=5, out="model")
        >>> model.method
        'condor'
    """
    given = without_none(options)
    if "methods" in given:
        raise StairwiseError("`fit` trains one --method. For several, use `compare`.")
    for name in given.keys() & TEST_OPTIONS:
        raise StairwiseError(f"`fit` has no test set, so no {flag(name)}. Use `compare`.")
    request = read_request(sheet, out, config, {**options, "methods": method}, has_test=False)
    if len(request.specs(request.options.training.methods)) > 1:
        if method is not None:
            raise StairwiseError(f"--method {method} names several methods. Use `compare`.")
        request = replace(request, options=request.options.changed({"methods": "condor"}))
    with listening(progress):
        return _fit(request)


def _fit(request: Request) -> Model:
    is_finished = (request.folder / "model.json").exists()
    sign = "model.json" if is_finished else FIT_PLAN
    folder = OutputFolder.claim(request.folder, sign, is_private=False)
    out, record = folder.path, read_record(folder)
    trainer = _trainer(*_planned(request, record, {}))
    with folder.locked(), within_quota():
        if is_finished:
            refuse_other_model(record, trainer)
            log.info("This model is finished already.")
        else:
            write_text(out / FIT_PLAN, json.dumps(make_record(trainer), indent=1), is_private=True)
            _write_model(trainer)
        # The trainings hold outputs for each patient, which a model folder must not.
        if (out / FIT_PLAN).exists():
            (out / FIT_PLAN).parent.rename(out / f"{PARTIAL}trainings")
        sweep(out)
    from stairwise._model.store import backbone_name

    # A model of several inputs is not listed under the name of its module.
    first = next(iter(request.modules.values()), None)
    return load(out, backbone=request.modules.get(backbone_name(out), first))


def _write_model(trainer: Trainer) -> None:
    from stairwise._model.store import save_model
    from stairwise._study.finish import finish, summarise_study

    study, data, out = finish(trainer), trainer.data, trainer.request.folder
    validation = study.choice.best.validation
    log_notes(note for note in study.notes if note.code == NONE_QUALIFIES)
    log.info("Validation %s: %.3f (optimistic).", data.options.selection.metric, validation)
    tables = {"levels": level_counts(data.graded, sides_of(data.partitions))}
    facts = Saved(
        out, stored_settings(trainer).options(), summarise_study(study, [], tables), tables
    )
    write_text(out / CARD, untested_card(facts, validation))
    save_model(study.grader, out, trained_with=make_record(trainer))


SYNTHETIC = "These images, patients and labels are synthetic. They say nothing of real radiographs."
PATIENTS, SIZE = 600, 128


def demo(*, out: PathLike = "runs/demo") -> Study:
    """Draw synthetic chest radiographs with seven graded findings, and run a study on them.

    Args:
        out: The folder to write the images and the study to.

    Returns:
        The finished study.

    Example:
        >>> stairwise.demo(out="demo").results["target"].nunique()  # Seven, and their mean.
        8
    """
    folder = OutputFolder.claim(out, PLAN)
    if not (phantoms := folder.path / PHANTOMS).exists():
        if folder.is_used:
            raise StairwiseError(f"{folder.path} holds another study. Give --out a new folder.")
        with folder.locked(), atomic(phantoms) as scratch:
            draw_phantoms(scratch, patients=PATIENTS, size=SIZE, seed=0)
    options = {
        "image": "image",
        "target": FINDINGS,
        "levels": LEVELS,
        "group": "patient",
        "backbone": "resnet18",
        "size": SIZE,
    }
    request = read_request(phantoms / "labels.csv", out, None, options)
    return _compare(request, [Note("synthetic", SYNTHETIC, "grave")])
