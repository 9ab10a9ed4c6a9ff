"""Read finished trainings back: their outputs, their curves, and the chosen model."""

from __future__ import annotations

import copy
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from stairwise._cohort.splits import Partition
from stairwise._errors import StairwiseError
from stairwise._model.parts import Parts
from stairwise._networks.heads import StackedHeads
from stairwise._networks.network import Network
from stairwise._networks.tensors import read_note, read_tensors
from stairwise._ordinal.methods import Layout, Method
from stairwise._study.choice import Choice
from stairwise._study.embed import read_reducer
from stairwise._study.jobs import NO_NECK
from stairwise._study.plan import Plan
from stairwise._study.predictions import Outputs, Runs

CURVE_COLUMNS = ["backbone", "method", "outer", "fold", "repeat", "epoch", "train_loss", "val_loss"]


def collect(plan: Plan) -> tuple[Runs, pd.DataFrame]:
    """Outputs and learning curves. A method is left out unless all its trainings finished."""
    runs: Runs = {}
    points = []
    for name in plan.names:
        for method in plan.methods:
            files = {p.outer: _files(plan, name, method, p) for p in plan.dataset.partitions}
            if not all(path.exists() for paths in files.values() for path in paths):
                continue
            runs[name, method] = {outer: _outputs(paths) for outer, paths in files.items()}
            for outer, paths in files.items():
                curves = [curve for path in paths for curve in read_note(path)]
                for member, curve in enumerate(curves):
                    training = (name, method.spec, outer, *divmod(member, plan.settings.repeats))
                    points += [(*training, *point) for point in curve]
    return runs, pd.DataFrame(points, columns=CURVE_COLUMNS)


def assemble(plan: Plan, choice: Choice) -> Parts:
    """The chosen trainings of the last partition, which under `--test all` is the refit."""
    partition = plan.dataset.partitions[-1]
    start = plan.final_backbone(choice.backbone)
    layout = Layout(choice.method, plan.dataset.num_levels)
    networks = []
    for path in _files(plan, choice.backbone, choice.method, partition):
        weights = read_tensors(path, "weights.")
        if start.neck:
            kept = plan.workspace.reducer(choice.backbone, partition.outer)
            reducer = read_reducer(kept) if start.neck.components else None
            width = reducer.projection.shape[1] if reducer else start.width
            copies = len(partition.folds) * plan.settings.repeats
            network = Network(start, reducer, StackedHeads(copies, width, start.neck, layout))
            network.heads.load_state_dict(weights)
        else:
            heads = StackedHeads(1, start.width, NO_NECK, layout)
            network = Network(copy.deepcopy(start), None, heads)
            network.load_state_dict(weights)
        networks.append(network.eval())
    scales = plan.dataset.scales
    decisions = dict(zip(scales, choice.decisions, strict=True))
    return Parts(plan.settings, networks, scales, decisions, choice.decoder)


def _files(plan: Plan, name: str, method: Method, partition: Partition) -> list[Path]:
    return [job.path(job.layouts[0]) for job in plan.jobs(name, partition, (method,))]


def _outputs(paths: list[Path]) -> Outputs:
    val, test = [], []
    for path in paths:
        try:
            tensors = read_tensors(path, "outputs.")
        except SafetensorError:
            raise StairwiseError(f"{path} is damaged. Delete it to train it again.") from None
        test.append(tensors.pop("test").numpy())
        val += [tensors[f"val.{member}"].numpy() for member in range(len(tensors))]
    return Outputs(val=tuple(val), test=np.concatenate(test))
