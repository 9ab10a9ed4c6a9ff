"""The opening sentences: which model, how good it is, its lead, and its decoder's trade-off."""

import math
from collections import Counter

from stairwise._ordinal.decoders.registry import PAPER_DECODERS
from stairwise._ordinal.methods.registry import PAPER
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, interval, listed, number, with_interval
from stairwise._report.glossary import term


def opening(findings: Findings) -> list[str]:
    """The study in a few plain sentences, without its warnings."""
    sentences = [_model(findings), _test_score(findings), _lead(findings), _trade_off(findings)]
    return [sentence for sentence in sentences if sentence]


def cautions(findings: Findings) -> list[str]:
    """What a reader must know before quoting any figure."""
    summary = findings.summary
    notes = []
    if summary.failures:
        # The error message is omitted, because it may hold the path of a patient's file.
        failed = dict.fromkeys(failure.partition(" failed")[0] for failure in summary.failures)
        notes.append(f"Left out of the comparison, because a training failed: {listed(failed)}.")
    return list(dict.fromkeys([*notes, *summary.warnings]))


def _model(findings: Findings) -> str:
    backbone, method, decoder = findings.saved
    text = (
        f"The recommended model uses the {method} method and the {decoder} decoder, on the "
        f"{backbone} backbone"
    )
    if findings.nested:
        return f"{text}. It was refitted on all the data and is not itself tested."
    if len(findings.rows) == 1:
        return f"{text}."
    return f"{text}. It was chosen on validation data alone."


def _test_score(findings: Findings) -> str:
    metric = findings.metric
    name = term(metric).name
    score = findings.score(findings.recommended, metric)
    if findings.nested:
        subject = f"In cross-validation over all {findings.data_size}, the procedure that chose it"
    else:
        subject = f"On the test set ({findings.test_size}) it"
    if math.isnan(score.value):
        return f"{subject} has no {name}: the figure is undefined for these labels and predictions."
    article = "an" if name.startswith(("a", "u", "E", "MAE")) else "a"
    text = f"{subject} reached {article} {name} of {with_interval(score, metric, label='95% CI ')}"
    if findings.several_targets:
        scores = [findings.score(findings.recommended, metric, name) for name in findings.targets]
        defined = [each.value for each in scores if math.isfinite(each.value)]
        text += (
            f", the mean of {counted(len(defined), 'target')}, which range from "
            f"{number(min(defined), metric)} to {number(max(defined), metric)}"
        )
    if metric in KAPPAS and score.low <= 0:
        return f"{text}. This does not show agreement beyond chance."
    return text + ("; lower is better." if metric in LOWER_IS_BETTER else ".")


def _lead(findings: Findings) -> str:
    verdicts = Counter(findings.verdict(row) for row in findings.differences)
    others = verdicts.total()
    if verdicts["undefined"] == others:
        return ""
    among = counted(others, "combination" if findings.nested else "other combination")
    if verdicts["worse"] == others:
        return f"Its lead is clear: it beat all {among} by more than chance."
    if verdicts["not distinguishable"] == others:
        return (
            f"It has no clear lead: in this test it is not distinguishable from any of the {among}."
        )
    parts = []
    for verdict in ("better", "not distinguishable", "worse", "undefined"):
        if count := verdicts[verdict]:
            words = "not distinguishable from it" if verdict == "not distinguishable" else verdict
            parts.append(f"{count:,} {'is' if count == 1 else 'are'} {words}")
    start = "It has no clear lead over its nearest rivals"
    if verdicts["better"]:
        start = "It did not come first in the test"
    return f"{start}: of {among}, {listed(parts)}.{_against_the_paper(findings)}"


def _against_the_paper(findings: Findings) -> str:
    """Compare with the paper's best row. It is chosen on validation data, to avoid bias."""
    papers = (row for row in findings.rows if row.method in PAPER and row.decoder in PAPER_DECODERS)
    rival = next(papers, None)
    if rival is None or findings.verdict(rival) in ("recommended", "undefined"):
        return ""
    gap = findings.differences[rival]
    return (
        f" Of those in the framework paper (Wienholt et al.), {findings.label(rival)} did best in "
        f"validation, and is {findings.verdict(rival)} in the test (difference "
        f"{number(gap.value, findings.metric, signed=True)}, "
        f"95% CI {interval(gap, findings.metric, signed=True)})."
    )


def _trade_off(findings: Findings) -> str:
    accuracy, mae = (
        findings.score(findings.recommended, name).value for name in ("accuracy", "mae")
    )
    whose = "Averaged over the targets, its" if findings.several_targets else "Its"
    text = (
        f"{whose} accuracy is {number(accuracy, 'accuracy')}, and its mean absolute error (MAE) is "
        f"{number(mae)} levels."
    )
    saved, median = findings.saved, findings.saved._replace(decoder="median")
    if median == saved or median not in findings.validation:
        return text
    changes = []
    for metric in dict.fromkeys([findings.metric, "accuracy", "mae"]):
        # Subtract the rounded values, so that the result agrees with the printed tables.
        ours, theirs = (round(score.value, 3) for score in findings.scores([saved, median], metric))
        size = round(abs(ours - theirs), 3)
        if size > 0:
            verb = "raises" if ours > theirs else "lowers"
            amount = f"{100 * size:.1f} points" if term(metric).is_percentage else number(size)
            changes.append(f"{verb} {term(metric).name} by {amount}")
    if not changes:
        return text
    subject = f"the {saved.decoder} decoder" if findings.nested else "its decoder"
    method = f" of {saved.method}" if findings.nested else ""
    return f"{text} Compared with the plain median{method}, {subject} {listed(changes)}."
