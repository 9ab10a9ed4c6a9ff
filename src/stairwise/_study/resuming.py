"""The key of a study's trainings, and the check that earlier work in a folder still counts."""

from __future__ import annotations

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from stairwise._errors import StairwiseError
from stairwise._networks.tensors import digest
from stairwise._options import (
    LabelOptions,
    OperatingPointOptions,
    SplitOptions,
    TrainingOptions,
    flag,
)
from stairwise._options.recipe import REFINEMENTS
from stairwise._ordinal.methods import get_method, method_to_json
from stairwise._study.plan import Plan
from stairwise._study.refinements import as_recorded, refine
from stairwise._study.workspace import TrainingKey

log = logging.getLogger("stairwise")

# `fit` deletes its trainings, so its model cannot be chosen again by other values of these.
FIXED_BY_FIT = ("metric", "costs", "coverage", *OperatingPointOptions.model_fields)


def training_key(plan: Plan) -> TrainingKey:
    """Record what must stay the same for earlier trainings to count. It holds no path."""
    input = plan.options.input
    names = {*_options_of_training(plan), *LabelOptions.model_fields, *SplitOptions.model_fields}
    names |= type(input).model_fields.keys() - input.path_options
    names |= REFINEMENTS.keys()
    settings = {name: value for name, value in plan.resolved.items() if name in names}
    data = dict(plan.data.hashes)
    backbones = {name: part for part in plan.parts for name in part.backbones}
    for name, part in backbones.items():
        # Fitted preprocessing follows from the data, but published weights can change.
        if part.options.input.pretrained:
            weights = part.final_backbone(name).encoder.state_dict()
            data[f"weights of {name}"] = digest(weights, None)
    methods = {}
    for method in plan.methods:
        definition = json.dumps(method_to_json(method, plan.data.cohort.num_levels))
        methods[method.spec] = hashlib.sha256(definition.encode()).hexdigest()
    settings = to_jsonable_python(settings | {"backbone": list(backbones)})
    return TrainingKey(
        command=plan.command,
        settings=settings,
        data=data,
        methods=methods,
        prefers_simpler=plan.data.prefers_simpler,
    )


def resume(plan: Plan) -> Plan:
    """Check the plan against earlier work in its folder. A study keeps its earlier methods."""
    workspace, stored = plan.workspace, plan.workspace.stored_key()
    if stored and stored.command == plan.command and workspace.is_untrained():
        # There is nothing to lose, and the remedy for a failure is usually another setting.
        workspace.clear()
    elif stored:
        plan = _with_recorded_refinements(plan, stored)
        if stored.command == plan.command == "compare":
            given = {method.spec: method for method in plan.methods}
            earlier = {spec: given.get(spec) or get_method(spec) for spec in stored.methods}
            plan = replace(plan, methods=tuple((earlier | given).values()))
        refuse_changes(workspace.out, stored, plan)
        if not stored.prefers_simpler:
            # Another rule would change the model and, under --test all, the score to quote.
            plan = replace(plan, data=replace(plan.data, prefers_simpler=False))
        if stored.settings.get("flip") and not stored.settings.get("mirror"):
            log.warning(
                "This study keeps the recipe of the release that began it, in which --flip only "
                "varied the images of a fine-tuning. Give --out a new folder to use it in full."
            )
    workspace.write_key(training_key(plan))
    return plan


def refuse_changes(out: Path, before: TrainingKey, plan: Plan) -> None:
    """Raise an error that names each way in which the plan's trainings differ from earlier ones."""
    now = training_key(_with_recorded_refinements(plan, before))
    changed = [
        name for name, value in now.settings.items() if before.settings.get(name, value) != value
    ]
    changed_data = [name for name, value in before.data.items() if now.data.get(name) != value]
    if not changed_data:
        # The other options only choose the data, as a column's name does, and that is the same.
        changed = [name for name in changed if name in _options_of_training(plan)]
    changes = [
        f"{flag(name)} was {_shown(before.settings[name])} and is now {_shown(now.settings[name])}"
        for name in changed
    ]
    # A changed option explains changed data better than the hashes do.
    changes = changes or [f"the {name} changed" for name in changed_data]
    changes += [
        f"the method {spec} is defined differently"
        for spec, definition in before.methods.items()
        if now.methods.get(spec, definition) != definition
    ]
    if now.command == "fit" and before.methods.keys() != now.methods.keys():
        changes.append(
            f"--method was {','.join(before.methods)} and is now {','.join(now.methods)}"
        )
    if before.command != now.command:
        changes = [f"it was made by `{before.command}`"]
    if changes:
        lines = "".join(f"  {change}\n" for change in changes)
        raise StairwiseError(
            f"{out} holds other work:\n{lines}"
            "Give --out a new folder, or go back to the earlier settings and data."
        )


def _with_recorded_refinements(plan: Plan, stored: TrainingKey) -> Plan:
    backbones = refine(plan.backbones, lambda _, backbone: as_recorded(backbone.recipe, stored))
    return replace(plan, backbones=backbones)


def _options_of_training(plan: Plan) -> set[str]:
    """Return the options that change a training even if its data stays the same."""
    names = {*TrainingOptions.model_fields, *plan.options.input.encoder_options} - {"methods"}
    return names if plan.request.has_test else names.union(FIXED_BY_FIT)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_shown(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ",".join(map(_shown, value)) or "not given"
    return "not given" if value is None else str(value)
