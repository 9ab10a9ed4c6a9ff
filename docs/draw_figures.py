"""Draw the figures of the page on ordinal grading: python docs/draw_figures.py

The numbers in them are made up for teaching, and are not results.
"""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import stairwise
from stairwise._ordinal.methods import expand_methods

LEVELS = ("None", "(+)", "+", "++", "+++")
RANKS = np.arange(len(LEVELS))
BLUE, PALE, ORANGE, GREY = "#2b6c9c", "#c9dced", "#d9822b", "#555555"
STYLE = {
    "svg.hashsalt": "stairwise",  # So that drawing again leaves a file as it is.
    "svg.fonttype": "none",
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def draw_table(ax, table, top):
    """Draw a table as shaded cells, each with its value. `top` gets the darkest shade."""
    ax.pcolormesh(table, cmap="Blues", vmin=-0.1 * top, vmax=1.2 * top, edgecolors="white")
    for (row, column), value in np.ndenumerate(table):
        text = f"{round(value, 2):g}".replace("0.", ".")
        colour = "white" if value > 0.6 * top else "black"
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    ax.set(ylim=(len(table), 0), frame_on=False)
    ax.set_yticks(RANKS + 0.5, LEVELS)
    ax.tick_params(length=0)


def draw_bars(ax, names, heights, colour=BLUE):
    ax.bar_label(ax.bar(names, heights, color=colour), fmt="%.2f")
    ax.set(ylim=(0, 1.05), yticks=[])
    ax.spines["left"].set_visible(False)


def mistakes():
    """Two graders of equal accuracy: one errs by a level, and the other anywhere."""
    near = (
        12 * np.eye(5, dtype=int) + 4 * np.eye(5, k=1, dtype=int) + 4 * np.eye(5, k=-1, dtype=int)
    )
    near[0, 1] = near[4, 3] = 8
    anywhere = 10 * np.eye(5, dtype=int) + 2
    figure = Figure(figsize=(8, 3.9), layout="constrained")
    graders = {"Grader A is never far off": near, "Grader B errs anywhere": anywhere}
    for ax, (name, counts) in zip(figure.subplots(1, 2), graders.items(), strict=True):
        truth, given = (np.repeat(axis.ravel(), counts.ravel()) for axis in np.indices((5, 5)))
        kappa = stairwise.kappa(truth, given, weights="quadratic")
        draw_table(ax, counts, top=12)
        ax.set_xticks(RANKS + 0.5, LEVELS)
        title = f"{name}\naccuracy {np.mean(truth == given):.0%}, quadratic kappa {kappa:.2f}"
        ax.set(title=title, xlabel="Given level", ylabel="True level")
    return figure


def encodings():
    tables = {method.name: method.table(len(LEVELS)) for method in expand_methods(["paper"])}
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    widths = [table.shape[1] for table in tables.values()]
    axes = figure.subplots(
        1, len(tables), sharey=True, width_ratios=widths, gridspec_kw={"wspace": 0.08}
    )
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        draw_table(ax, table, top=1)
        ax.set(title=name, xticks=[])
    return figure


def chain():
    """From CONDOR's four conditional probabilities to the five levels' probabilities."""
    steps = np.array([0.9, 0.8, 0.25, 0.5])
    at_least = np.cumprod(steps)
    exactly = -np.diff([1, *at_least, 0])
    figure = Figure(figsize=(9, 3), layout="constrained")
    first, second, third = figure.subplots(1, 3, width_ratios=[4, 4, 4.6])
    draw_bars(first, [f"to {level}" for level in LEVELS[1:]], steps, ORANGE)
    first.set_title("1. The network gives the chance\nof climbing each step")
    draw_bars(second, [f"≥ {level}" for level in LEVELS[1:]], at_least)
    second.set_title("2. Running products give the\nchance of at least each level")
    draw_bars(third, LEVELS, exactly)
    third.set_title("3. Differences give the chance\nof exactly each level")
    return figure


def decoders():
    """One case whose probabilities give four different grades under four decoders."""
    probabilities = np.array([0.36, 0.17, 0.14, 0.19, 0.14])
    too_low = RANKS[:, None] - RANKS  # A row per true level, and a column per given level.
    costs = np.where(too_low > 0, 4 * too_low, -too_low)
    choices = {
        "mode:\nthe likeliest\nlevel": probabilities.argmax(),
        "median:\nhalf of the chance\nis reached here": (probabilities.cumsum() < 0.5).sum(),
        f"mean:\nthe expected\nrank is {probabilities @ RANKS:.2f}": round(probabilities @ RANKS),
        "cost:\nif too low costs four\ntimes too high": (probabilities @ costs).argmin(),
    }
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    ax = figure.subplots()
    draw_bars(ax, LEVELS, probabilities)
    for text, rank in choices.items():
        tip = (rank, probabilities[rank] + 0.05)
        arrow = {"arrowstyle": "->", "color": ORANGE, "linewidth": 2}
        ax.annotate(text, tip, (rank, 0.52), ha="center", arrowprops=arrow)
    ax.set(ylim=(0, 0.72), xlabel="One case's probability of each level")
    return figure


def splits():
    """Which patients train, validate and test, by default and under --test all."""
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    default, nested = figure.subplots(2, 1)

    def block(ax, row, left, width, text, colour):
        ax.barh(row, width, left=left, color=colour, edgecolor="white", linewidth=2, height=0.95)
        ink = "black" if colour == PALE else "white"
        ax.text(left + width / 2, row, text, ha="center", va="center", color=ink)

    for row in range(5):
        for part in range(5):
            text, colour = ("validate", BLUE) if part == row else ("train", PALE)
            block(default, row, 16 * part, 16, text, colour)
            text, colour = ("test", ORANGE) if part == row else ("train, validate", PALE)
            block(nested, row, 20 * part, 20, text, colour)
        block(default, row, 80, 20, "test", ORANGE)
    default.set_title("The default: five folds, and one test set", loc="left")
    nested.set_title("--test all: the whole study five times, so that all are tested", loc="left")
    for ax, name in ((default, "Fold"), (nested, "Study")):
        ax.set_yticks(range(5), [f"{name} {number}" for number in range(1, 6)])
        ax.set(xlim=(0, 100), ylim=(4.5, -0.5), xticks=[], frame_on=False)
        ax.tick_params(length=0)
    nested.set_xlabel("All patients, from left to right", color=GREY)
    return figure


def main():
    with matplotlib.rc_context(STYLE):
        for draw in (mistakes, encodings, chain, decoders, splits):
            path = Path(__file__).parent / "images" / f"{draw.__name__}.svg"
            draw().savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main()
