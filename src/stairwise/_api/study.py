"""A finished study or evaluation, as Python shows it."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stairwise._cases.load import CasesLike
from stairwise._errors import StairwiseError, unknown
from stairwise._files import PathLike
from stairwise._notes import PREPARATION, UNFAMILIAR, Note, condensed, log_notes
from stairwise._report.findings import ROW_NAMES, Findings
from stairwise._report.sections.summary import cautions, opening
from stairwise._study.request import Request, read_request
from stairwise._study.saved import KEY, MODEL, Combination, Saved
from stairwise._study.settings import SETTINGS
from stairwise._torch_settings import load_torch

if TYPE_CHECKING:
    from stairwise._model.model import Model

LEADERS_SHOWN = 8


class Study:
    """Finished results. `compare` and `evaluate` return one, and `Study(folder)` opens it again.

    Args:
        folder: The folder that `compare` wrote.

    Example:
        >>> study = stairwise.Study(study_folder)
        >>> study.results.query("recommended and metric == 'mae'")["target"].tolist()
        ['grade', '(mean)']
    """

    def __init__(self, folder: PathLike) -> None:
        self._saved = Saved.open(folder)
        self._request: Request | None = None

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        findings = Findings(self._saved)
        paragraphs = [
            *opening(findings),
            *(n.text for n in self.notes if n.severity == "grave"),
        ]
        table = self.leaderboard.head(LEADERS_SHOWN).to_html(
            index=False, float_format="{:.3f}".format
        )
        return "".join(f"<p>{html.escape(text)}</p>" for text in dict.fromkeys(paragraphs)) + table

    @property
    def leaderboard(self) -> pd.DataFrame:
        """A line per backbone and method, with its best decoder: the recommended one first.

        `validation` is the score that chose it. `test`, with its 95% interval from `low` to `high`,
        is the same metric on the test set, averaged over the targets. Do not choose by that.
        """
        findings, lines = Findings(self._saved), []
        for row in findings.best_of_each:
            score = findings.score(row, findings.metric)
            validation = findings.validation.get(row, math.nan)
            lines.append((*row, findings.metric, validation, score.value, score.low, score.high))
        return pd.DataFrame(
            lines, columns=[*ROW_NAMES, "metric", "validation", "test", "low", "high"]
        )

    @cached_property
    def model(self) -> Model:
        """The recommended model, from the folder `model`."""
        load_torch()
        from stairwise._model.model import Model
        from stairwise._study.starts import open_model

        modules = self._request.modules if self._request else {}
        own = modules.get(self._saved.summary.backbone, next(iter(modules.values()), None))
        return Model(open_model(self.folder.absolute() / MODEL, own))

    def predict(self, source: CasesLike, **options: Any) -> pd.DataFrame:
        """Grade new cases with the recommended model.

        Args:
            source: The cases, as for `Model.predict`.
            **options: Those of `Model.predict`.

        Returns:
            The cases with their grades.

        Example:
            >>> len(stairwise.Study(study_folder).predict(pd.DataFrame({"dose": [0.2, 2.8]})))
            2
        """
        return self.model.predict(source, **options)

    def load(self, method: str, *, backbone: str | None = None, mode: str | None = None) -> Model:
        """Assemble another of the study's models, such as a faster runner-up. Nothing is trained.

        This reads the study's sheet and its `trainings` again. The model is not saved, but it can
        grade, be exported and be served.

        Args:
            method: Its method, as the leaderboard names it.
            backbone: Its backbone. By default, that on which the method did best in validation.
            mode: "frozen" or "finetune", if the study has both.

        Returns:
            The model, with the decoder that validation chooses for it.

        Example:
            >>> options = {"features": "dose", "target": "grade", "epochs": 5, "test": 0.2}
            >>> study = stairwise.compare(sheet, methods="condor,coral", out="runs", **options)
            >>> study.load("coral").method
            'coral'
        """
        rows = self.table("validation")
        for column, name in {"method": method, "backbone": backbone, "mode": mode}.items():
            if name and name not in set(rows[column]):
                raise unknown(f"{column} in this study called", name, rows[column].unique())
            rows = rows[rows[column] == name] if name else rows
        if not (self._request or self._saved.sheet):
            raise StairwiseError("This study's sheet was a DataFrame. Call `compare` on it again.")
        request = self._request or read_request(None, self.folder, self.folder / SETTINGS, {})
        load_torch()
        from stairwise._model.model import Model
        from stairwise._study.finish import runner_up

        return Model(runner_up(request, Combination(*rows[KEY].iloc[0])))

    @property
    def folder(self) -> Path:
        """The study's folder."""
        return self._saved.folder

    @property
    def results(self) -> pd.DataFrame:
        """The test scores, as in `results.csv`."""
        return self.table("results")

    @property
    def failures(self) -> list[str]:
        """Why trainings failed, if any did. Their methods are not in the results."""
        return list(self._saved.summary.failures)

    @property
    def notes(self) -> list[Note]:
        """What to know before quoting the results, gravest first."""
        return cautions(Findings(self._saved))

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the study's tables.

        Args:
            name: The name of a file in `tables/`, such as "validation" or "differences".

        Returns:
            A copy of the table.

        Example:
            >>> list(stairwise.Study(study_folder).table("validation").columns)
            ['backbone', 'method', 'decoder', 'value', 'mode']
        """
        return self._saved.table(name).copy()


def with_notes_logged(
    folder: Path, logged: Iterable[Note], request: Request | None = None
) -> Study:
    """Open finished results, and log their notes: the grave ones, and any not logged before."""
    study, known = Study(folder), {note.text for note in condensed(logged)}
    study._request = request
    # The work itself tells of these two, as it meets them.
    new = [each for each in study.notes if each.code not in (PREPARATION, UNFAMILIAR)]
    log_notes(each for each in new if each.severity == "grave" or each.text not in known)
    return study
