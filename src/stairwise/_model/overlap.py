"""Find the rows of a sheet that a model was trained on."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stairwise._inputs.base import Values
from stairwise._model.folder import MANIFEST, trained_with
from stairwise._model.grader import Grader
from stairwise._model.known_cases import KnownCases
from stairwise._sheets.writing import read_table

KNOWN_CASES = "known-cases.json"
"""A study's file of the hashes that its model must not hold, because they could be guessed."""
HELD_OUT = "A study's grades.csv has the grades of models that never saw these cases."


@dataclass(frozen=True)
class Overlap:
    """The cases that share an input or an id with a training case.

    `unchecked` is a sentence on what could not be compared, or "" if everything was.
    """

    same_input: np.ndarray
    same_id: np.ndarray
    unchecked: str

    @property
    def cases(self) -> np.ndarray:
        return np.flatnonzero(self.same_input | self.same_id)

    def describe(self, noun: str) -> str:
        noun = "input" if noun == "case" else noun
        counts = {
            f"the same {noun} as a training case": self.same_input.sum(),
            "the id of a training patient": (self.same_id & ~self.same_input).sum(),
        }
        reasons = " and ".join(f"{count:,} with {what}" for what, count in counts.items() if count)
        if len(self.same_id) == 1:
            return f"The model was trained on this {noun} or patient, so its grade proves nothing."
        return (
            f"The model was trained on {len(self.cases):,} of these {len(self.same_id):,} cases "
            f"({reasons}), so their grades are better than those of new cases."
        )


def find_overlap(
    grader: Grader, folder: Path | None, values: Values, ids: np.ndarray | None
) -> Overlap:
    """Compare inputs with the model's hashes, and ids with the study around `folder`, if any."""
    study, known = study_around(folder), grader.history.known_cases
    if known is None and study and (study / KNOWN_CASES).is_file():
        known = KnownCases.model_validate_json((study / KNOWN_CASES).read_bytes())
    same_input, same_id = np.zeros((2, len(values)), dtype=bool)
    unchecked = []
    if known and (fingerprints := values.fingerprints()):
        same_input = known.find(fingerprints)
    else:
        unchecked.append(f"{grader.input.noun}s")
    if study and grader.history.group and ids is not None:
        same_id = np.isin(ids.astype(str), _training_ids(study))
    elif grader.history.group:
        unchecked.append("patient ids")
    if not unchecked:
        return Overlap(same_input, same_id, "")
    remedy = "" if study else " Only a model inside its own study folder allows that."
    sentence = f"The {' and '.join(unchecked)} could not be checked against the training cases."
    return Overlap(same_input, same_id, sentence + remedy)


def study_around(folder: Path | None) -> Path | None:
    """Return the study that holds a model folder as its own `model`."""
    if folder is None or not (folder / MANIFEST).is_file():
        return None
    study = folder.resolve().parent
    if folder.resolve().name != "model" or not (study / "splits.csv").is_file():
        return None
    key = study / "trainings" / "plan.json"
    if key.is_file() and json.loads(key.read_bytes())["data"] != trained_with(folder).get("data"):
        return None
    return study


def _training_ids(study: Path) -> np.ndarray:
    splits = read_table(study / "splits.csv", ["group", "split"])
    return splits.loc[splits["split"] != "test", "group"].to_numpy(str)
