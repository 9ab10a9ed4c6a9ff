"""The error that users can mend, and a collector that reports many at once."""

from __future__ import annotations

import difflib
import importlib.metadata
import importlib.util
from collections.abc import Iterable

SHOWN_OF_EACH_KIND = 5


class StairwiseError(ValueError):
    """A mistake in the input or the settings. The message says where it is and what to do."""


class MissingExtra(StairwiseError, ImportError):
    """An optional package is absent. The message gives the install command."""


class TrainingError(RuntimeError):
    """A training that could not finish. The message gives a remedy."""


class Problems:
    """Faults found in one pass over the input, so that the user sees them all together."""

    def __init__(self) -> None:
        self._found: dict[str, list[tuple[int | None, str]]] = {}

    def add(self, kind: str, where: str, *, row: int | None = None) -> None:
        """Note a fault.

        `kind` is the heading that faults of one kind share, with the remedy. `where` names
        this one. `row` is the 0-based data row, given if leaving that row out cures the fault.
        """
        self._found.setdefault(kind, []).append((row, where))

    def drop_rows(self) -> dict[int, str]:
        """Forget the faults that belong to one row, and return the reason for each such row."""
        reasons: dict[int, str] = {}
        for kind, found in self._found.items():
            for row, where in found:
                if row is not None:
                    reasons.setdefault(row, f"{where}. {kind}")
            found[:] = [fault for fault in found if fault[0] is None]
        return dict(sorted(reasons.items()))

    def raise_any(self) -> None:
        """Raise one error that shows the first few faults of each kind, if there are any."""
        lines = []
        for kind, found in self._found.items():
            if found:
                lines += [kind, *(f"  {where}" for _, where in found[:SHOWN_OF_EACH_KIND])]
            if len(found) > SHOWN_OF_EACH_KIND:
                lines.append(f"  ... and {len(found) - SHOWN_OF_EACH_KIND:,} more")
        if lines:
            raise StairwiseError("\n".join(lines))


def unknown(what: str, name: str, choices: Iterable[str]) -> StairwiseError:
    """The error for a name that is not among the choices, with the nearest ones."""
    names = list(choices)
    near = difflib.get_close_matches(name, names, n=3)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return StairwiseError(f"There is no {what} {name!r}.{hint} Choose from: {listed}.")


def require(module: str, *, extra: str, purpose: str) -> None:
    """Refuse, with the install command, when an optional package is absent."""
    if importlib.util.find_spec(module) is None:
        declared = (line.partition(";") for line in importlib.metadata.requires("stairwise") or ())
        packages = [f'"{package}"' for package, _, marker in declared if extra in marker]
        raise MissingExtra(
            f"{purpose} needs the extra {extra!r}. Run: pip install {' '.join(packages)}\n"
            f'Or, in a clone of stairwise: pip install ".[{extra}]"'
        )
