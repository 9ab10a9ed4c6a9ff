"""The opening sentences: what the grader is and how good, then its lead and its decoder's price."""

import math

from stairwise._evaluation.cautions import NOT_INDEPENDENT
from stairwise._ordinal.methods.registry import LEARNER_METHODS
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._report.contest import lead
from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, listed, number, with_interval
from stairwise._report.glossary import term
from stairwise._report.shift_text import against_own_test, shift_warnings
from stairwise._report.weaknesses import weaknesses
from stairwise._study.saved import TRAINED_MODEL

MOST_TARGETS_NAMED = 3


def opening(findings: Findings) -> list[str]:
    """The study in a few short paragraphs, without its warnings."""
    paragraphs = [
        [_purpose(findings), _model(findings)],
        [_test_score(findings), _errors(findings), _flag(findings)],
        [against_own_test(findings)]
        if findings.is_external
        else [lead(findings), _trade_off(findings)],
    ]
    return [" ".join(filter(None, sentences)) for sentences in paragraphs if any(sentences)]


def cautions(findings: Findings) -> list[str]:
    """What a reader must know before quoting any figure."""
    summary = findings.summary
    notes = [warning for warning in summary.warnings if warning.startswith(NOT_INDEPENDENT)]
    if summary.failures:
        # The error message is omitted, because it may hold the path of a patient's file.
        failed = dict.fromkeys(failure.partition(" failed")[0] for failure in summary.failures)
        notes.append(f"Left out of the comparison, because a training failed: {listed(failed)}.")
    if findings.is_external:
        notes += shift_warnings(findings)
    return list(dict.fromkeys([*notes, *weaknesses(findings), *summary.warnings]))


def _purpose(findings: Findings) -> str:
    targets = findings.targets
    few = len(targets) <= MOST_TARGETS_NAMED
    graded = listed(targets) if few else counted(len(targets), "target")
    model = "model" if findings.is_external else "recommended model"
    text = f"The {model} grades {graded} from {findings.source}"
    scales = set(map(tuple, findings.levels.values())) if findings.study.has("levels") else set()
    if len(scales) != 1:
        return f"{text}."
    (levels,) = scales
    return f"{text}, on {len(levels)} levels from “{levels[0]}” to “{levels[-1]}”."


def _model(findings: Findings) -> str:
    backbone, method, decoder = findings.saved
    base = (
        f"the pretrained network {backbone}" if findings.pretrained else f"the {backbone} backbone"
    )
    if findings.summary.backbones.get(backbone, "").startswith(TRAINED_MODEL):
        base = f"the trained model {backbone}"
    text = f"It is built on {base}, with the {method} method and the {decoder} decoder"
    # A blend may span backbones, and the other learners read only a pretrained one.
    if method == "blend" or (method in LEARNER_METHODS and not findings.pretrained):
        text = f"It uses the {method} method and the {decoder} decoder"
    if len(findings.options.input.parts()) > 1:
        text = f"It joins one model of each input, and uses the {decoder} decoder"
        if not findings.nested:
            return f"{text}."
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
    elif findings.is_external:
        subject = f"On these data ({findings.test_size}) it"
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
    if metric in KAPPAS:
        return f"{text}; 1 is perfect agreement with the labels, and 0 is chance."
    return text + ("; lower is better." if metric in LOWER_IS_BETTER else ".")


def _errors(findings: Findings) -> str:
    exact, near, mae = (
        number(findings.score(findings.recommended, metric).value, metric)
        for metric in ("accuracy", "within-one", "mae")
    )
    subject = "Averaged over the targets, it" if findings.several_targets else "It"
    return (
        f"{subject} grades {exact} of {findings.row_noun}s exactly right, and {near} within one "
        f"level. Its mean absolute error (MAE) is {mae} levels."
    )


def _flag(findings: Findings) -> str:
    """The flag has its own threshold, so its figures are not those of the grades."""
    if findings.several_targets or not findings.study.has("operating_points"):
        return ""
    lines = findings.study.table("operating_points").set_index("metric")
    sensitivity, specificity = (
        number(lines["value"][metric], metric) for metric in ("sensitivity", "specificity")
    )
    return (
        f"Its flag for “{lines['level'].iloc[0]}” or higher, which is apart from the grade, has a "
        f"sensitivity of {sensitivity} and a specificity of {specificity}."
    )


def _trade_off(findings: Findings) -> str:
    saved, median = findings.saved, findings.saved._replace(decoder="median")
    if median == saved or median not in findings.validation:
        return ""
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
        return ""
    subject = f"the {saved.decoder} decoder" if findings.nested else "its decoder"
    method = f" of {saved.method}" if findings.nested else ""
    return f"Compared with the plain median{method}, {subject} {listed(changes)}."
