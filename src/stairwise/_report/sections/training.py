"""The training: learning curves of every method on each backbone."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stairwise._report.blocks import Block
from stairwise._report.drawing import ACCENT, MUTED, add_axes, shorten, to_drawing
from stairwise._report.findings import Findings
from stairwise._report.sections.base import Section


def build(findings: Findings) -> Iterator[Block]:
    curves = findings.study.table("curves")
    refit = " of the final refit" if findings.nested else ""
    seed = " (first seed)" if findings.repeats > 1 else ""
    for backbone in findings.backbones:
        own_curves = curves[curves["backbone"] == backbone]
        if not own_curves.empty:
            caption = (
                f"Loss by epoch on {backbone}: grey on training rows, blue on validation rows, "
                f"with a pair of lines per fold{refit}{seed}. Each method has a loss of its own, "
                "so heights do not compare between panels."
            )
            yield to_drawing(_learning_curves(own_curves), f"learning-curves-{backbone}", caption)


def _learning_curves(curves: pd.DataFrame) -> Figure:
    """A grid with one plot for each method."""
    # The trainings of the saved model have the lowest outer fold number.
    curves = curves[(curves["outer"] == curves["outer"].min()) & (curves["repeat"] == 0)]
    methods = curves.groupby("method", sort=False)
    columns = 3 if len(methods) in (5, 6, 9) else min(len(methods), 4)
    rows = math.ceil(len(methods) / columns)
    width, height = min(9.2 / columns, 3.6), 1.75
    figure = Figure(figsize=(width * columns, height * rows + 0.2))
    for index, (method, trainings) in enumerate(methods):
        row, column = divmod(index, columns)
        bottom = height * (rows - 1 - row) + 0.5
        axes = add_axes(figure, width * column + 0.6, bottom, width - 0.8, height - 0.6)
        folds = [fold for _, fold in trainings.groupby("fold")]
        for loss, colour in (("train_loss", MUTED), ("val_loss", ACCENT)):
            paths = [fold[["epoch", loss]].to_numpy(float) for fold in folds]
            axes.add_collection(LineCollection(paths, colors=colour, linewidths=0.9, alpha=0.8))
            axes.plot(*np.array([path[-1] for path in paths]).T, ".", color=colour, markersize=4)
        axes.set_title(shorten(str(method), 30), loc="left")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        if index + columns >= len(methods):
            axes.set_xlabel("Epoch")
    return figure


TRAINING = Section("training", "Training", "Training", ("curves", "validation"), build)
