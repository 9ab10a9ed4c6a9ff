"""A study's output folder: its lock, its key, and the check that it is not someone else's."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from stairwise._errors import StairwiseError
from stairwise._files import PARTIAL, sweep, write_text
from stairwise._study import format1
from stairwise._study.settings_file import FORMAT

TRAININGS, PLAN, LOCK = "trainings", "plan.json", ".lock"
PHANTOMS = "synthetic-phantoms"
# A folder that holds only these files counts as empty.
HARMLESS = {LOCK, PHANTOMS, ".DS_Store", "Thumbs.db", "desktop.ini"}


class TrainingKey(BaseModel):
    """What a folder's trainings depend on: options, and hashes of the data and of each method."""

    command: str
    settings: dict[str, Any]
    data: dict[str, str]
    methods: dict[str, str]
    prefers_simpler: bool = False
    """False for a study that began in format 1. It goes on recommending its top score."""


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def trainings(self) -> Path:
        return self.out / TRAININGS

    def stored_key(self) -> TrainingKey | None:
        """Return the key of earlier work here. A folder that holds anything else is refused."""
        path = self.trainings / PLAN
        if not path.is_file():
            if self.out.exists() and not is_blank(self.out):
                raise StairwiseError(
                    f"{self.out} holds files that are not from this command, so it is left as it "
                    "is. Give --out a new or empty folder."
                )
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                return TrainingKey.model_validate(stored)
        except (ValueError, KeyError, TypeError):
            raise StairwiseError(f"{path} is damaged. Give --out a new folder.") from None
        raise StairwiseError(f"{self.out} was made by a newer stairwise. Upgrade stairwise.")

    def is_untrained(self) -> bool:
        """Whether nothing was ever trained here, not even one epoch."""
        return (
            not any(self.trainings.glob("*/*/outer*")) and not (self.out / "results.csv").exists()
        )

    def excluded_rows(self) -> list[int]:
        """List the rows that must stay out, because trainings begun in format 1 went without."""
        if not (self.trainings / PLAN).is_file() or self.is_untrained():
            return []
        key = self.stored_key()
        return format1.faulty_rows(self.out) if key and not key.prefers_simpler else []

    def clear(self) -> None:
        for folder in filter(Path.is_dir, self.trainings.iterdir()):
            shutil.rmtree(folder)

    def write_key(self, key: TrainingKey) -> None:
        write_text(
            self.trainings / PLAN, json.dumps({"format": FORMAT} | key.model_dump(), indent=1)
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other runs. The lock is released if this run is killed."""
        self.trainings.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.trainings / LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise StairwiseError(
                f"Another run is writing {self.out}. Wait for it, or give --out another folder."
            ) from None
        try:
            sweep(self.out)
            yield
        finally:
            lock.release()


def is_blank(folder: Path) -> bool:
    """Tell whether a folder holds nothing that anyone could miss."""
    if not folder.is_dir():
        return False
    trainings = folder / TRAININGS
    paths = [path for path in folder.iterdir() if path != trainings or not path.is_dir()]
    paths += list(trainings.iterdir()) if trainings.is_dir() else []
    return all(path.name in HARMLESS or path.name.startswith(PARTIAL) for path in paths)
