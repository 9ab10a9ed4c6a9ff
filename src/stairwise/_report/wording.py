"""The opening sentences: which model, how good, whether its lead is real, and at what price."""

from __future__ import annotations

import math
from collections import Counter

from stairwise._ordinal.decoders.registry import PAPER_DECODERS
from stairwise._ordinal.methods.registry import PAPER
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._report.selection import Findings
from stairwise._report.terms import (
    counted,
    listed,
    number,
    size,
    span,
    term,
    with_interval,
)


def opening(found: Findings) -> list[str]:
    """The study in a few plain sentences, without its warnings."""
    return [text for text in (_which(found), _how_good(found), _lead(found), _price(found)) if text]


def cautions(found: Findings) -> list[str]:
    """What a reader must know before quoting any figure."""
    summary = found.summary
    notes = []
    if summary.failures:
        # The reason is left to the terminal, as an error's text may name a file.
        failed = dict.fromkeys(failure.partition(" failed")[0] for failure in summary.failures)
        notes.append(f"Left out of the comparison, because a training failed: {listed(failed)}.")
    return list(dict.fromkeys([*notes, *summary.warnings]))


def _which(found: Findings) -> str:
    backbone, method, decoder = found.saved
    text = (
        f"The recommended model uses the {method} method and the {decoder} decoder, on the "
        f"{backbone} backbone"
    )
    if found.nested:
        return f"{text}. It was refitted on all the data and is not itself tested."
    if len(found.rows) == 1:
        return f"{text}."
    return f"{text}. It was chosen on validation data alone."


def _how_good(found: Findings) -> str:
    summary, metric = found.summary, found.metric
    name = term(metric).name
    score = found.score(found.recommended, metric)
    if found.nested:
        data = size(found.settings, summary.rows, summary.groups)
        subject = f"In cross-validation over all {data}, the procedure that chose it"
    else:
        subject = (
            f"On the test set ({size(found.settings, summary.test_rows, summary.test_groups)}) it"
        )
    if math.isnan(score.value):
        return f"{subject} has no {name}: the figure is undefined for these labels and predictions."
    article = "an" if name.startswith(("a", "u", "E", "MAE")) else "a"
    text = f"{subject} reached {article} {name} of {with_interval(score, metric, label='95% CI ')}"
    if len(found.targets) > 1:
        each = [found.score(found.recommended, metric, target).value for target in found.targets]
        defined = [value for value in each if math.isfinite(value)]
        text += (
            f", the mean of {counted(len(defined), 'target')}, which range from "
            f"{number(min(defined), metric)} to {number(max(defined), metric)}"
        )
    if metric in KAPPAS and score.low <= 0:
        return f"{text}. This does not show agreement beyond chance."
    return text + ("; lower is better." if metric in LOWER_IS_BETTER else ".")


def _lead(found: Findings) -> str:
    verdicts = Counter(found.verdict(row) for row in found.differences)
    others = verdicts.total()
    if verdicts["undefined"] == others:
        return ""
    among = counted(others, "combination" if found.nested else "other combination")
    if verdicts["worse"] == others:
        return f"Its lead is clear: it beat all {among} by more than chance."
    if verdicts["not distinguishable"] == others:
        return (
            f"It has no clear lead: in this test it is not distinguishable from any of the {among}."
        )
    parts = [
        f"{verdicts[verdict]:,} {'is' if verdicts[verdict] == 1 else 'are'} {words}"
        for verdict, words in (
            ("better", "better"),
            ("not distinguishable", "not distinguishable from it"),
            ("worse", "worse"),
            ("undefined", "undefined"),
        )
        if verdicts[verdict]
    ]
    start = "It has no clear lead over its nearest rivals"
    if verdicts["better"]:
        start = "It did not come first in the test"
    return f"{start}: of {among}, {listed(parts)}.{_against_the_paper(found)}"


def _against_the_paper(found: Findings) -> str:
    """The rival is picked on validation rows too: the best one in the test would be flattered."""
    papers = (row for row in found.rows if row.method in PAPER and row.decoder in PAPER_DECODERS)
    rival = next(papers, None)
    if rival is None or found.verdict(rival) in ("recommended", "undefined"):
        return ""
    gap = found.differences[rival]
    return (
        f" Of those in the framework paper (Wienholt et al.), {found.label(rival)} did best in "
        f"validation, and is {found.verdict(rival)} in the test (difference "
        f"{number(gap.value, found.metric, signed=True)}, "
        f"95% CI {span(gap, found.metric, signed=True)})."
    )


def _price(found: Findings) -> str:
    accuracy, mae = (found.score(found.recommended, name).value for name in ("accuracy", "mae"))
    whose = "Averaged over the targets, its" if len(found.targets) > 1 else "Its"
    text = (
        f"{whose} accuracy is {number(accuracy, 'accuracy')}, and its mean absolute error (MAE) is "
        f"{number(mae)} levels."
    )
    plain = found.saved._replace(decoder="median")
    if plain == found.saved or plain not in found.validation:
        return text

    def change(metric: str) -> float:
        # Of the rounded figures, so that the reader's own subtraction agrees.
        ours, theirs = (round(found.score(row, metric).value, 3) for row in (found.saved, plain))
        return round(ours - theirs, 3)

    def move(metric: str) -> str:
        step = change(metric)
        amount = f"{100 * abs(step):.1f} points" if term(metric).share else number(abs(step))
        return f"{'raises' if step > 0 else 'lowers'} {term(metric).name} by {amount}"

    metrics = dict.fromkeys([found.metric, "accuracy", "mae"])
    moves = [move(metric) for metric in metrics if abs(change(metric)) > 0]
    if not moves:
        return text
    decoder = found.saved.decoder
    subject = f"the {decoder} decoder" if found.nested else "its decoder"
    same = f" of {found.saved.method}" if found.nested else ""
    return f"{text} Compared with the plain median{same}, {subject} {listed(moves)}."
