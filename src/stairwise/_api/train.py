"""The two commands that train: a study of many methods, and one model."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stairwise._api.check import read_checked
from stairwise._api.models import load
from stairwise._api.report import write_documents
from stairwise._api.request import PathLike, Request, SheetLike, read_request
from stairwise._errors import StairwiseError
from stairwise._files import PARTIAL, sweep, write_text
from stairwise._options import flag
from stairwise._ordinal.methods import Method
from stairwise._study.saved import CARD, Study
from stairwise._study.workspace import Workspace, refuse_changes

if TYPE_CHECKING:
    from stairwise._model.model import Model
    from stairwise._study.plan import Plan

log = logging.getLogger("stairwise")


def compare(
    sheet: SheetLike | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> Study:
    """Train several methods on the same folds, score them, and keep the best model in `out`.

    `options` are the command's flags, with underscores for hyphens. Called again with the same
    `out`, it resumes, and trains only what is new.
    """
    return run_request(read_request(sheet, out, config, options))


def run_request(request: Request, *, caveats: Sequence[str] = ()) -> Study:
    """`caveats` lead the report's warnings."""
    workspace = Workspace(request.folder.absolute())
    workspace.stored_plan()  # Somebody else's folder is refused before the data is read.
    plan = _plan(request, workspace, test=True)
    plan.dataset.warnings[:0] = caveats
    from stairwise._study.run import run_study

    with workspace.locked():
        run_study(plan, request.sheet if isinstance(request.sheet, Path) else None)
        study = Study(request.folder)
        write_documents(study._saved, plan.dataset, gallery=request.settings.gallery)
    return study


def fit(
    sheet: SheetLike | None = None,
    *,
    method: str | Method | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> Model:
    """Train one method's folds, with no test set, and save their average in `out`.

    The method is `condor` unless one is named. `options` are those of `compare`, less the
    choice of a test set.
    """
    if options.get("methods") is not None:
        raise StairwiseError("`fit` trains one --method. For several, use `compare`.")
    for name in ("test", "time", "test_from"):
        if options.get(name) is not None:
            raise StairwiseError(f"`fit` has no test set, so no {flag(name)}. Use `compare`.")
    request = read_request(sheet, out, config, options | {"methods": method})
    if method is None and len(request.methods) > 1:
        request = read_request(sheet, out, config, options | {"methods": "condor"})
    if len(request.methods) > 1:
        raise StairwiseError(f"--method {method} names several methods. For that, use `compare`.")
    from stairwise._model.folder import MANIFEST, trained_with

    workspace = Workspace(request.folder.absolute())
    finished = (workspace.out / MANIFEST).exists()
    if not finished:
        workspace.stored_plan()
    plan = _plan(request, workspace, test=False)
    if finished:
        refuse_changes(workspace.out, trained_with(workspace.out), plan.record("fit"))
        log.info("This model is finished already.")
    else:
        with workspace.locked():
            _fit(plan)
    # The trainings hold outputs for each patient, which a model folder must not.
    if workspace.root.exists() and workspace.stored_plan():
        workspace.root.rename(workspace.out / f"{PARTIAL}trainings")
    sweep(workspace.out)
    return load(
        workspace.out, backbone=request.modules.get(trained_with(workspace.out)["backbone"])
    )


def _plan(request: Request, workspace: Workspace, *, test: bool) -> Plan:
    # The data comes first, so that a mistake in it is named without waiting for PyTorch to load.
    dataset = read_checked(request, test=test, list_all=not test)
    from stairwise._study.plan import make_plan

    return make_plan(workspace, dataset, request.methods, request.modules)


def _fit(plan: Plan) -> None:
    from stairwise._model.folder import save_model
    from stairwise._report.card import untested_card
    from stairwise._study.choice import recommend
    from stairwise._study.collect import assemble
    from stairwise._study.run import resume, train

    plan = resume(plan, "fit")
    runs, _, _, notes = train(plan)
    dataset, out = plan.dataset, plan.workspace.out
    choice = recommend(runs, dataset, 0)
    log.info("Validation %s: %.3f (optimistic).", plan.settings.metric, choice.validation)
    card = untested_card(
        plan.settings,
        dataset.level_counts(),
        backbone=choice.backbone,
        method=choice.method.spec,
        decoder=choice.decoder,
        validation=choice.validation,
        folds=len(dataset.partitions[0].folds),
        about=plan.final_backbone(choice.backbone).config["about"],
        warnings=[*dataset.warnings, *notes],
    )
    write_text(out / CARD, card)
    record = plan.record("fit") | {"backbone": choice.backbone}
    save_model(assemble(plan, choice), out, trained_with=record)
