"""The sentences of an evaluation on another site's data: its opening and its methods."""

import math
from collections.abc import Iterator

from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._report.findings import Findings
from stairwise._report.formatting import Score, listed, number, percent, with_interval
from stairwise._report.glossary import term
from stairwise._report.references import cited_backbone, cited_methods

LARGE_DIFFERENCE = 0.5
"""A standardised mean difference from which an input counts as shifted."""
LARGE_SHARE = 0.1
"""A difference in the share of cases from which prevalence or calibration counts as shifted."""
SHARE_WARNINGS = {
    "training": "Prevalence has shifted: {cases} are {observed} here, and {other} in training.",
    "expected": "The probabilities are off here: {cases} are {observed}, and it expects {other}.",
}


def own_and_here(findings: Findings, target: str, metric: str) -> tuple[Score, Score]:
    """Return a figure of the model's own test, and the same figure on these data."""
    table = findings.study.table("shift_scores")
    lines = table[(table["target"] == target) & (table["metric"] == metric)]
    if lines.empty:
        return Score(), Score()
    line = lines.iloc[0]
    own = Score(line["own_value"], low=line["own_low"], high=line["own_high"])
    return own, Score(line["value"], low=line["low"], high=line["high"])


def against_own_test(findings: Findings) -> str:
    """Say whether the model does as well here as in its own test."""
    metric = findings.metric
    own, here = own_and_here(findings, findings.overall, metric)
    if not (math.isfinite(own.value) and math.isfinite(here.value)):
        return "The model has no test figure of its own to compare this with."
    start = f"In its own test, its {term(metric).name} was {with_interval(own, metric)}"
    change = here.value - own.value
    # The two samples are independent, so their margins add in quadrature.
    margin = math.hypot(here.high - here.low, own.high - own.low) / 2
    if not abs(change) > margin:
        return f"{start}. The difference is within chance."
    verdict = "worse" if (change > 0) == (metric in LOWER_IS_BETTER) else "better"
    return (
        f"{start}, so it does {verdict} here, by {number(abs(change), metric)}. That is more than "
        "chance explains."
    )


def shift_warnings(findings: Findings) -> Iterator[str]:
    """Name what differs most from the model's training data."""
    for target, shares in findings.study.table("shift_levels").groupby("target", sort=False):
        at_least = shares.iloc[::-1][["training", "observed", "expected"]].cumsum().iloc[:-1]
        at_least.index = shares["level"].iloc[:0:-1]
        for other, sentence in SHARE_WARNINGS.items():
            gaps = (at_least[other] - at_least["observed"]).abs().dropna()
            if len(gaps) and gaps.max() >= LARGE_SHARE:
                level = str(gaps.idxmax())
                yield sentence.format(
                    cases=f"cases of {target} at level {level} or above",
                    observed=f"{at_least['observed'][level]:.0%}",
                    other=f"{at_least[other][level]:.0%}",
                )
    inputs = findings.study.table("shift_inputs")
    shifted = inputs.loc[inputs["difference"].abs() >= LARGE_DIFFERENCE, "measurement"]
    if len(shifted):
        names = listed(f"“{name}”" for name in shifted.head(3))
        yield f"The inputs differ from those of training, most in {names}."
    if findings.study.has("shift_unfamiliar"):
        cases, count = findings.study.table("shift_unfamiliar")[["cases", "unfamiliar"]].sum()
        if count >= LARGE_SHARE * cases:
            yield f"The model finds {count / cases:.0%} of these cases unfamiliar."


def external_methods(findings: Findings) -> list[str]:
    summary = findings.summary
    excluded = f" Further rows of the sheet ({summary.skipped:,}) were excluded."
    return [
        f"With stairwise {summary.versions['stairwise']} we tested a saved model on "
        f"{findings.data_size}, graded for {listed(findings.targets)}."
        + (excluded if summary.skipped else ""),
        f"The model used the method {cited_methods([summary.method])} and the {summary.decoder} "
        f"decoder. Backbone {cited_backbone(summary.backbone)}: "
        f"{summary.backbones[summary.backbone]} Its weights, its calibration, its ranges of levels "
        f"({percent(findings.coverage)}, conformal) and any operating point were fixed beforehand; "
        "nothing was fitted or chosen on these data. Its model card describes its training.",
        f"The 95% confidence intervals come from {findings.options.selection.resamples:,} "
        f"bootstrap resamples of the {findings.group_noun}s.",
    ]
