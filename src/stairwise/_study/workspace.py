"""Where finished trainings are kept, and the guard on whose folder it is."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stairwise._errors import StairwiseError
from stairwise._files import PARTIAL, sweep, write_text
from stairwise._options import flag
from stairwise._study.config import FORMAT

TRAININGS, PLAN, LOCK = "trainings", "plan.json", ".lock"
PHANTOMS = "synthetic-phantoms"
# What a folder may hold before its first plan: our own beginnings, and file managers' litter.
HARMLESS = {LOCK, PHANTOMS, ".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Workspace:
    """The paths below `trainings/`. A training is finished when its file is there."""

    out: Path

    @property
    def root(self) -> Path:
        return self.out / TRAININGS

    def start(self, backbone: str, outer: int | None) -> Path:
        """The backbone that trainings begin from: one for all outer folds, or one for each."""
        name = "start" if outer is None else f"start-outer{outer}"
        return self.root / _slug(backbone) / f"{name}.safetensors"

    def reducer(self, backbone: str, outer: int) -> Path:
        return self.root / _slug(backbone) / f"reducer-outer{outer}.safetensors"

    def trained(self, backbone: str, method: str, outer: int, member: int | None) -> Path:
        """One fine-tuning or, with no member, all of a method's small heads."""
        name = f"outer{outer}" if member is None else f"outer{outer}-{member}"
        return self.root / _slug(backbone) / _slug(method) / f"{name}.safetensors"

    def stored_plan(self) -> dict[str, Any] | None:
        """The plan of earlier work here. A folder that holds anything else is refused."""
        path = self.root / PLAN
        if not path.is_file():
            if self.out.exists() and not self._blank():
                raise StairwiseError(
                    f"{self.out} holds files that are not from this command, so it is left as it "
                    "is. Give --out a new or empty folder."
                )
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                return {name: stored[name] for name in ("command", "settings", "data", "methods")}
        except (ValueError, KeyError, TypeError):
            raise StairwiseError(f"{path} is damaged. Give --out a new folder.") from None
        raise StairwiseError(f"{self.out} was made by a newer stairwise. Upgrade stairwise.")

    def fruitless(self) -> bool:
        """Whether nothing was ever trained here, not even one epoch."""
        return not any(self.root.glob("*/*/outer*")) and not (self.out / "results.csv").exists()

    def clear(self) -> None:
        for folder in filter(Path.is_dir, self.root.iterdir()):
            shutil.rmtree(folder)

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_text(self.root / PLAN, json.dumps({"format": FORMAT} | plan, indent=1))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder against other runs. The system lets go of it if this one is killed."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / LOCK)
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

    def _blank(self) -> bool:
        if not self.out.is_dir():
            return False
        found = [path for path in self.out.iterdir() if path != self.root or not path.is_dir()]
        found += list(self.root.iterdir()) if self.root.is_dir() else []
        return all(path.name in HARMLESS or path.name.startswith(PARTIAL) for path in found)


def refuse_changes(out: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Name each way in which a plan is not the one that the folder was begun with."""
    changes = [
        f"{flag(name)} was {_shown(was)} and is now {_shown(now['settings'].get(name))}"
        for name, was in before["settings"].items()
        if was != now["settings"].get(name)
    ]
    # Other settings change the split and the backbone too, which would only confuse the message.
    changes = changes or [
        f"the {name} changed"
        for name, was in before["data"].items()
        if was != now["data"].get(name)
    ]
    changes += [
        f"the method {spec} is defined differently"
        for spec, was in before["methods"].items()
        if was != now["methods"].get(spec, was)
    ]
    if now["command"] == "fit" and before["methods"].keys() != now["methods"].keys():
        changes.append(
            f"--method was {','.join(before['methods'])} and is now {','.join(now['methods'])}"
        )
    if before["command"] != now["command"]:
        changes = [f"it was made by `{before['command']}`"]
    if changes:
        raise StairwiseError(
            f"{out} holds other work:\n  "
            + "\n  ".join(changes)
            + "\nGive --out a new folder, or go back to the earlier settings and data."
        )


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_shown(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ",".join(map(_shown, value)) or "not given"
    return "not given" if value is None else str(value)


def _slug(name: str) -> str:
    """A folder name that is safe on every system, and differs where the names do."""
    safe = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
