"""Plain warnings about the grader, read from its confusion matrices.

A good kappa can hide each of these faults. There is one sentence for each kind of fault, whatever
the number of targets, so that all of them fit on the first screen.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, listed

# A share of fewer cases than this is too uncertain to warn of.
FEWEST_CASES = 10
LOW_RECALL, LOW_SENSITIVITY = 0.5, 0.7
TOO_OFTEN = 2  # A level is given at least this many times as often as it is true.
MOST_NAMED = 4


class _Fault(NamedTuple):
    """One level's fault. The worst has the lowest `order`."""

    order: float
    text: str


def weaknesses(findings: Findings) -> Iterator[str]:
    """Yield a sentence for each of: low sensitivity, missed levels, and levels given too often."""
    if not (findings.study.has("confusions") and findings.study.has("levels")):
        return
    insensitive, missed, overused = [], [], []
    for target in findings.targets:
        counts, levels = findings.confusion(findings.recommended, target), findings.levels[target]
        for rank, level in enumerate(levels):
            name = f"{target} “{level}”"
            true, given, right = counts[rank].sum(), counts[:, rank].sum(), counts[rank, rank]
            positives, found = counts[rank:].sum(), counts[rank:, rank:].sum()
            if positives >= FEWEST_CASES and found < LOW_SENSITIVITY * positives:
                higher = " or higher" if rank < len(levels) - 1 else ""
                insensitive.append(_share(found, positives, f"{name}{higher}"))
            # A level that is never given has a warning of its own.
            if true >= FEWEST_CASES and given and right < LOW_RECALL * true:
                missed.append(_share(right, true, name))
            if given >= TOO_OFTEN * true and given - true >= FEWEST_CASES:
                text = f"{name} {given:,} times for {counted(true, 'true case')}"
                overused.append(_Fault(true / given, text))
    if insensitive:
        yield f"Its sensitivity is low: its grades find only {_worst(insensitive)}."
    if missed:
        which = "one level" if len(missed) == 1 else "some levels"
        yield f"It mostly misses {which}: it gives the right grade to only {_worst(missed)}."
    if overused:
        which = "one level" if len(overused) == 1 else "some levels"
        yield f"It gives {which} far too often: {_worst(overused)}."


def _share(part: int, whole: int, name: str) -> _Fault:
    return _Fault(part / whole, f"{part / whole:.0%} of {name} ({part:,}/{whole:,})")


def _worst(faults: Sequence[_Fault]) -> str:
    named = listed(fault.text for fault in sorted(faults)[:MOST_NAMED])
    others = len(faults) - MOST_NAMED
    return f"{named}; the same holds for {counted(others, 'more level')}" if others > 0 else named
