"""One table in three forms: cells for the page, numbers for CSV, and LaTeX."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from stairwise._sheets.escaping import guard

_LINES_ON_A_PAGE = 40
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a line, the line break before them would take these as its arguments.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
}


@dataclass(frozen=True)
class Column:
    """`cells` are what a reader sees. `data` are the columns that stand for them in the CSV."""

    title: str
    cells: Sequence[str]
    data: dict[str, Sequence[object]]
    style: str = "number"
    bold: frozenset[int] = frozenset()
    shades: Sequence[float] = ()

    @property
    def words(self) -> bool:
        return self.style in ("name", "prose")


@dataclass(frozen=True)
class Table:
    """`name` is the stem of the files it downloads as. `marked` lines are highlighted."""

    name: str
    caption: str
    columns: Sequence[Column]
    marked: Sequence[int] = ()

    @property
    def lines(self) -> range:
        return range(len(self.columns[0].cells))

    def csv(self) -> str:
        fields = [
            [title, *values] for column in self.columns for title, values in column.data.items()
        ]
        written = io.StringIO()
        csv.writer(written).writerows(map(_csv_cell, line) for line in zip(*fields, strict=True))
        return written.getvalue()

    def latex(self) -> str:
        align = "".join("l" if column.words else "r" for column in self.columns)
        head = " & ".join(escape_latex(column.title) for column in self.columns) + r" \\"
        body = [
            " & ".join(_latex_cell(column, line) for column in self.columns) + r" \\"
            for line in self.lines
        ]
        caption = rf"\caption{{{escape_latex(self.caption)}}}"
        top, rows = [r"\toprule", head, r"\midrule"], [*body, r"\bottomrule"]
        stacked = any(column.style == "stacked" for column in self.columns)
        if len(body) * (1 + stacked) <= _LINES_ON_A_PAGE:
            lines = [
                r"% Needs \usepackage{booktabs,graphicx}",
                *(r"\begin{table}", r"\centering\small", caption + r"\smallskip"),
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                *(rf"\begin{{tabular}}{{{align}}}", *top, *rows, r"\end{tabular}}"),
                r"\end{table}",
            ]
        else:
            lines = [
                rf"\begin{{longtable}}{{{align}}}",
                *(caption + r" \\", *top, r"\endfirsthead", *top, r"\endhead", *rows),
                r"\end{longtable}",
            ]
            # A table of several pages cannot be scaled down, so a wide one is turned.
            if stacked:
                start = r"\begin{landscape}\scriptsize\setlength{\tabcolsep}{3pt}"
                lines = [start, *lines, r"\end{landscape}"]
            lines.insert(0, rf"% Needs \usepackage{{booktabs,longtable{',lscape' * stacked}}}")
        return "\n".join(lines) + "\n"


def escape_latex(text: str) -> str:
    r"""Text that LaTeX prints as it stands.

    >>> print(escape_latex("$x_1$ & --"))
    \$x\_1\$ \& -{}-
    """
    apart = re.split("(?<=-)(?=-)", " ".join(text.split()))  # two hyphens would become a dash
    return "{}".join(part.translate(str.maketrans(_LATEX)) for part in apart)


def _csv_cell(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return ""
    return guard(value) if isinstance(value, str) else value


def _latex_cell(column: Column, line: int) -> str:
    text = escape_latex(column.cells[line])
    value, bracket, interval = text.partition(" (")
    if column.style == "stacked" and bracket:
        text = rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\({interval}\end{{tabular}}"
    return rf"\textbf{{{text}}}" if line in column.bold else text
