"""Sentences on how the recommended model compares with the other methods.

A decoder often moves a score more than a method does. So a method counts as beaten only if it is
beaten under every one of its decoders.
"""

from collections import Counter

from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, interval, listed, number, with_sd
from stairwise._report.glossary import term
from stairwise._study.selection import Combination

# A method takes the first of these verdicts that any of its decoders has.
VERDICTS = ("better", "not distinguishable", "worse", "undefined")


def lead(findings: Findings) -> str:
    """Whether the recommended method beats the others, when each may have any decoder."""
    own = (findings.recommended.backbone, findings.recommended.method)
    by_method: dict[tuple[str, str], set[str]] = {}
    for row in findings.differences:
        if (row.backbone, row.method) != own:
            by_method.setdefault((row.backbone, row.method), set()).add(findings.verdict(row))
    verdicts = Counter(min(each, key=VERDICTS.index) for each in by_method.values())
    total = verdicts.total()
    # Under --test all, the procedure that chooses among one method is that method.
    if verdicts["undefined"] == total or (findings.nested and total == 1):
        return ""
    noun = "method" if findings.nested else "other method"
    if len(findings.backbones) > 1:
        others = f"{counted(total, noun.replace('method', 'pair'))} of backbone and method"
    else:
        others = noun if total == 1 else counted(total, noun)
    if verdicts["worse"] == total:
        return f"Its lead is clear: it beat the {others} by more than chance, under every decoder."
    if verdicts["not distinguishable"] == total:
        any_of = "any of " if total > 1 else ""
        return (
            f"It has no clear lead: it is not distinguishable from {any_of}the {others}, given a "
            "suitable decoder."
        )
    parts = [
        f"{count:,} {'is' if count == 1 else 'are'} {verdict}"
        for verdict in VERDICTS
        if (count := verdicts[verdict])
    ]
    start = "It did not come first in the test" if verdicts["better"] else "It has no clear lead"
    return f"{start}: of the {others}, each given a suitable decoder, {listed(parts)}."


def against_the_paper(findings: Findings) -> str:
    """Compare with the paper's best row, which is chosen on validation data to avoid bias."""
    rival = next(iter(findings.paper_rows), None)
    if rival is None or findings.verdict(rival) in ("recommended", "undefined"):
        return ""
    text = (
        f"Of these rows, {findings.label(rival)} did best in validation. In the test it is "
        f"{_gap(findings, rival)}."
    )
    twin = rival._replace(decoder=findings.saved.decoder)
    if findings.verdict(rival) != "worse" or twin == rival or twin not in findings.validation:
        return text
    credit = "The gap is owed to calibration and decoding, rather than to the method."
    if twin == findings.recommended:
        return f"{text} Both rows come from the same trainings. {credit}"
    text += f" With the {twin.decoder} decoder, the same trainings are {_gap(findings, twin)}."
    return text if findings.verdict(twin) in ("worse", "undefined") else f"{text} {credit}"


def two_values(findings: Findings) -> str:
    """Explain why the saved row has one value in the forest plot, and another in the tables."""
    if not findings.is_ensemble:
        return ""
    metric, row = findings.metric, findings.saved
    averaged, single = (findings.score(row, metric, scope=each) for each in ("ensemble", "single"))
    return (
        f"So a row has two values. The {term(metric).name} of {findings.label(row)} is "
        f"{number(averaged.value, metric)} above, where its trainings' predictions are averaged, "
        f"as in the saved model. It is {with_sd(single, metric)} below, as the mean and SD of the "
        "same trainings, each used alone."
    )


def _gap(findings: Findings, row: Combination) -> str:
    gap, metric, verdict = findings.differences[row], findings.metric, findings.verdict(row)
    joiner = "than" if verdict in ("better", "worse") else "from"
    return (
        f"{verdict} {joiner} {findings.subject} (difference "
        f"{number(gap.value, metric, signed=True)}, 95% CI {interval(gap, metric, signed=True)})"
    )
