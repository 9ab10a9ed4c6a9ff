"""The model as a test for "at least this level", and its operating point."""

from collections.abc import Iterator

import pandas as pd

from stairwise._evaluation.clinical import RISK_METRICS, TEST_METRICS
from stairwise._report import clinical_figures
from stairwise._report.blocks import Block, Foldout, Panel, Paragraph, Table, TableColumn
from stairwise._report.estimates import Lookup, estimate_column
from stairwise._report.findings import Findings
from stairwise._report.formatting import percent, with_interval
from stairwise._report.glossary import term
from stairwise._report.sections.base import Section


def build(findings: Findings) -> Iterator[Block]:
    yield Paragraph(
        "Each level divides the scale in two, so the grader is also a test for “at least this "
        "level”. PPV and NPV hold only where the levels are as common as they are here."
    )
    for target in findings.targets:
        blocks = [
            clinical_table(findings, target, (*TEST_METRICS, *RISK_METRICS)),
            *_operating_point(findings, target),
            *_curves(findings, target),
        ]
        if findings.several_targets:
            yield Foldout(target, blocks, is_open=target == findings.targets[0])
        else:
            yield from blocks


def clinical_table(
    findings: Findings, target: str, metrics: tuple[str, ...] = (*TEST_METRICS, "auroc")
) -> Table:
    """A row for each level above the lowest. It needs the saved table "clinical"."""
    levels = findings.levels[target][1:]
    figures = Lookup(findings.study.table("clinical"), ["target", "level", "metric"])
    columns = [TableColumn("Level", [f"≥ {each}" for each in levels], {"at least": levels}, "name")]
    for metric in (*TEST_METRICS, *RISK_METRICS):
        if metric in metrics:
            lines = [figures.get(target, level, metric) for level in levels]
            columns.append(estimate_column(term(metric).title, metric, lines))
    caption = (
        f"The grade given for {target} as a test for at least each level, with counts of "
        f"{findings.row_noun}s. In brackets, 95% confidence intervals over {findings.group_noun}s. "
        "A dash is a figure that is undefined."
    )
    if "calibration-slope" not in metrics:
        return Table(f"accuracy-{target}", caption, columns)
    caption += (
        " AUROC and calibration are of the probability. The slope should be 1, and is less if the "
        "probabilities are too extreme. The intercept should be 0, and is more if they are too low."
    )
    return Table(f"clinical-{target}", caption, columns)


def operating_point_lines(findings: Findings, target: str) -> pd.DataFrame:
    """The saved lines of a target's operating point. There are none if it has no such point."""
    if not findings.study.has("operating_points"):
        return pd.DataFrame()
    table = findings.study.table("operating_points")
    return table[table["target"] == target]


def _operating_point(findings: Findings, target: str) -> Iterator[Block]:
    lines = operating_point_lines(findings, target)
    if lines.empty:
        return
    point, figures = lines.iloc[0], Lookup(lines, ["metric"])
    level, aim, aim_value = point["level"], point["aim"], point["aim_value"]
    reached = figures.get(aim).score
    verdict = " That is clearly short of the aim." if reached.high < aim_value else ""
    yield Paragraph(
        f"The operating point flags a case from a probability of {point['probability']:.3g} that "
        f"{target} is at least {level}. It was chosen for a {aim} of {percent(aim_value)}, and "
        f"reaches {with_interval(reached, aim, label='95% CI ')} here.{verdict}"
    )
    columns = [
        TableColumn("Flags", [f"≥ {level}"], {"at least": [level]}, "name"),
        TableColumn("Aim", [f"{aim} {percent(aim_value)}"], {f"{aim} aim": [aim_value]}, "name"),
        *(estimate_column(term(name).title, name, [figures.get(name)]) for name in TEST_METRICS),
    ]
    caption = f"The operating point of {target} on the test {findings.row_noun}s, with 95% CI."
    yield Table(f"operating-point-{target}", caption, columns)


def _curves(findings: Findings, target: str) -> Iterator[Block]:
    roc, benefit = (findings.study.table(name) for name in ("roc", "net_benefit"))
    roc, benefit = roc[roc["target"] == target], benefit[benefit["target"] == target]
    if roc.empty:
        return
    lines, flagged, point = operating_point_lines(findings, target), None, None
    if not lines.empty:
        flagged, value = lines["level"].iloc[0], lines.set_index("metric")["value"]
        point = (value["sensitivity"], value["specificity"])
    levels = clinical_figures.drawn_levels(roc["level"].unique().tolist(), flagged)
    roc_curves, benefit_curves = (
        {level: table[table["level"] == level] for level in levels} for table in (roc, benefit)
    )
    clinical = Lookup(findings.study.table("clinical"), ["target", "level", "metric"])
    figures = [
        clinical_figures.roc(target, roc_curves, clinical, point),
        clinical_figures.decision_curves(target, benefit_curves),
    ]
    yield Panel("side-by-side", figures)


NEEDS = ("clinical", "roc", "net_benefit", "levels")
CLINICAL = Section("clinical", "As a clinical test", "Clinical", NEEDS, build)
