"""What a study knows of the items of the reporting checklists, by the topics of checklists.toml."""

from typing import NamedTuple

from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, listed, percent, with_interval
from stairwise._report.glossary import term
from stairwise._report.headline import cautions
from stairwise._report.methods_text import grouping_sentence, split_sentence


class Answer(NamedTuple):
    """What is known, the id of the section that says more, and what the authors must add."""

    known: str = ""
    section: str = ""
    open: str = ""


def answers(findings: Findings) -> dict[str, Answer]:
    """The answers by topic. A topic that is absent is left to the authors."""
    # Only a study that trained its model has validation scores.
    developed = _development(findings) if findings.combinations else _evaluation_only(findings)
    return _data(findings) | _results(findings) | developed


def _data(findings: Findings) -> dict[str, Answer]:
    summary, columns = findings.summary, findings.options.input.columns()
    excluded = f"Rows of the sheet that were excluded: {summary.skipped:,}."
    scales = listed(f"{name} ({len(levels)} levels)" for name, levels in findings.levels.items())
    return {
        "predictors": Answer(
            f"The {findings.row_noun}s were read from {counted(len(columns), 'column')}.",
            open="what they hold, and when they were measured",
        ),
        "outcome": Answer(f"Ordered grades of {scales}.", "data", "how a level was assigned"),
        "missing": Answer(
            f"A missing label was left out for its own target only. {excluded}",
            "data",
            "why data are missing",
        ),
        "size": Answer(f"The test held {findings.test_size}.", open="how that size was decided"),
        "flow": Answer(
            f"{findings.data_size} were analysed. {excluded}",
            "data",
            "exclusions before the sheet was made",
        ),
        "cohort": Answer("Counts at each level.", "data", "any characteristics that are not shown"),
        "counts": Answer("Counts at each level, in each part of the data.", "data"),
    }


def _results(findings: Findings) -> dict[str, Answer]:
    metric, shown = findings.metric, findings.sections_above
    score = with_interval(findings.score(findings.recommended, metric), metric, label="95% CI ")
    resamples = findings.options.selection.resamples
    versions = findings.summary.versions
    topics = {
        "software": Answer(f"{listed(f'{name} {number}' for name, number in versions.items())}."),
        "metrics": Answer(
            f"Chiefly {term(metric).name}; also accuracy, MAE, recall, AUROC, calibration and "
            "coverage.",
            "scores",
        ),
        "uncertainty": Answer(
            f"95% intervals from {resamples:,} bootstrap resamples of {findings.group_noun}s.",
            "scores",
        ),
        "performance": Answer(
            f"{term(metric).title} {score}{findings.mean_clause}.",
            "scores",
            "" if "subgroups" in shown else "subgroups, which --by adds",
        ),
        "errors": Answer("The confusion matrix.", "model", "a review of wrongly graded cases"),
        "limits": Answer(
            f"The report gives {counted(len(cautions(findings)), 'warning')}.",
            "summary",
            "the limits of the data and the design",
        ),
        "availability": Answer(
            "The model's folder holds all that is needed to grade new cases.",
            open="where and on what terms it is shared",
        ),
    }
    optional = {
        "clinical": Answer("Sensitivity, specificity and ROC curves for each level.", "clinical"),
        "subgroups": Answer("Scores by subgroup.", "subgroups", "whether these are the centres"),
        "readers": Answer("A second reader's agreement.", "readers", "agreement within a reader"),
    }
    return topics | {name: each for name, each in optional.items() if each.section in shown}


def _development(findings: Findings) -> dict[str, Answer]:
    options, summary = findings.options, findings.summary
    backbone, method, decoder = findings.saved
    members = summary.folds * findings.repeats
    start = "Pretrained weights, with a random head." if findings.pretrained else "From scratch."
    weighting = "Levels were weighed equally" if options.training.class_weight else "No weighting"
    return {
        "preparation": Answer(
            "The steps that stairwise took are in the draft.", "methods", "any earlier steps"
        ),
        "split": Answer(split_sentence(options, summary.folds), "methods"),
        "grouping": Answer(grouping_sentence(options), "methods"),
        "model": Answer(f"{method} on {backbone}, with the decoder {decoder}.", "methods"),
        "start": Answer(start, "methods"),
        "training": Answer(
            f"{counted(summary.trainings, 'training')}, as in the draft.", "methods"
        ),
        "selection": Answer(
            f"Of {counted(len(findings.combinations), 'combination')}, {method} with {decoder} on "
            f"{backbone} had the best {term(findings.metric).name} on validation rows.",
            "methods",
        ),
        "ensemble": Answer(
            f"{members} trainings were averaged."
            if findings.is_ensemble
            else "One training alone.",
            "methods",
        ),
        "imbalance": Answer(f"{weighting} in the loss. Probabilities were calibrated.", "methods"),
        "output": Answer(
            f"A probability for each level, a grade by the decoder {decoder}, and an interval of "
            f"levels that aims at {percent(findings.coverage)} coverage.",
            "methods",
        ),
        "internal": Answer(f"{findings.test_size}, held out from training.", "model"),
        "external": Answer(
            "This study tests on rows of its own sheet.",
            open="whether they are from elsewhere, or a test by stairwise evaluate",
        ),
        "settings": Answer("study.toml holds every setting.", open="where it is shared"),
    }


def _evaluation_only(findings: Findings) -> dict[str, Answer]:
    tested = f"A saved model was tested on {findings.test_size}."
    return {
        "external": Answer(tested, "model", "how their source differs from the training data's")
    }
