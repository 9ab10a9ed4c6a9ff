"""Draw the picture of the encodings: python docs/draw_encodings.py"""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from stairwise._ordinal.methods import expand_methods

LEVELS = ("None", "(+)", "+", "++", "+++")


def main():
    tables = {method.name: method.table(len(LEVELS)) for method in expand_methods(["paper"])}
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    widths = [table.shape[1] for table in tables.values()]
    axes = figure.subplots(
        1, len(tables), sharey=True, width_ratios=widths, gridspec_kw={"wspace": 0.08}
    )
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        ax.pcolormesh(table, cmap="Blues", vmin=-0.1, vmax=1.2, edgecolors="white", linewidth=1)
        for (row, column), value in np.ndenumerate(table):
            text = f"{round(value, 2):g}".replace("0.", ".")
            colour = "white" if value > 0.6 else "black"
            ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
        ax.set(title=name, xticks=[], ylim=(len(LEVELS), 0), frame_on=False)
        ax.tick_params(length=0)
    axes[0].set_yticks(np.arange(len(LEVELS)) + 0.5, LEVELS)
    # A fixed salt and no date, so that drawing again leaves the file as it is.
    with matplotlib.rc_context({"svg.hashsalt": "stairwise"}):
        figure.savefig(Path(__file__).parent / "images" / "encodings.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
