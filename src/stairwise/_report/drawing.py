"""Matplotlib without pyplot: one style, margins in inches, and SVG whose text stays text."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, FAINT, ACCENT, WARM = "#1d2733", "#66717e", "#dfe4e9", "#14608f", "#b4560f"
PALE_ACCENT = "#e9f2f8"
# Apart in lightness as well as hue, and each dark enough to be read as text.
PALETTE = (
    *(ACCENT, WARM, "#1b7f5c", "#8a4a9e", "#b5314c"),
    *("#7d7216", "#3d4450", "#2391b0", "#c2609a", "#7a5138"),
)
FONT_SIZE = 9

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.titlesize": FONT_SIZE,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.facecolor": "none",
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Drawing:
    """A finished figure. `name` is the stem of the file it downloads as."""

    name: str
    caption: str
    svg: str
    inches: float


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser supplies the glyphs; matplotlib's fonts only measure.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes placed in inches. A layout engine would take longer than all the drawing."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def short(label: str, most: int = 18) -> str:
    """A label on one line, cut in the middle: names tend to differ at their ends."""
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    keep = (most - 1) // 2
    return label if len(label) <= most else f"{label[:keep]}…{label[-keep:]}"


def text_inches(labels: Iterable[str]) -> float:
    """Room for the longest of these labels."""

    def ems(letter: str) -> float:
        if letter in " /-.,:()filjtr":
            return 0.36
        return 1.0 if letter in "mwMW%…" or ord(letter) > 0x2E7F else 0.6 + 0.14 * letter.isupper()

    return max(sum(map(ems, label)) for label in labels) * FONT_SIZE / 72


def finish(figure: Figure, name: str, caption: str) -> Drawing:
    written = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        silent = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(written, format="svg", dpi=150, metadata=silent)
    svg = written.getvalue()
    # Groups are numbered afresh in every figure, and one page may not repeat an id.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return Drawing(name, caption, re.sub(r"\s*\n\s*", " ", svg), figure.get_figwidth())
