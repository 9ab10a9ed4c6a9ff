"""The methods section of a paper, written from the settings that were used."""

from collections.abc import Iterator

from stairwise._cohort.cohort import MISSING_LEVEL
from stairwise._options import Settings
from stairwise._report.findings import Findings, split_titles
from stairwise._report.formatting import counted, listed, percent
from stairwise._report.glossary import group_noun, row_noun, term
from stairwise._study.tables import SELECTED

OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}
NOT_THE_PAPERS_WEIGHTS = (
    "Pretrained weights are the backbones' published ones, not the framework paper's own "
    "(Wienholt et al.)."
)


def methods_paragraphs(findings: Findings) -> list[str]:
    """Three paragraphs: the data, the training, and the statistics."""
    paragraphs = (_data(findings), _training(findings), _statistics(findings))
    return [" ".join(filter(None, sentences)) for sentences in paragraphs]


def split_sentence(settings: Settings, folds: int, *, tested: bool = True) -> str:
    units = f"{group_noun(settings)}s"
    cut = f"cut into {folds} folds for training and validation"
    if settings.split:
        own = f"The split was taken from the column “{settings.split}”"
        return f"{own}." if folds == 1 else f"{own}, and its training {units} were {cut}."
    if not tested:
        return f"The {units} were {cut}. There was no test set."
    if settings.test == "all":
        return (
            f"An outer cross-validation of {settings.folds} folds tested each of the {units} once. "
            f"Within each outer fold the other {units} were {cut}."
        )
    if settings.time:
        latest = f"The latest {percent(settings.test)} of the {units}"
        chosen = f"The {units} from {settings.test_from} on" if settings.test_from else latest
        return f"{chosen}, by the column “{settings.time}”, were held out, and the rest were {cut}."
    return (
        f"{percent(settings.test)} of the {units} were held out, stratified by level as far as "
        f"possible, and the rest were {cut}."
    )


def grouping_sentence(settings: Settings) -> str:
    if settings.group:
        return (
            f"No {group_noun(settings)} (column “{settings.group}”) was on both sides of a split."
        )
    return f"No grouping was given, so each {row_noun(settings)} was taken to be independent."


def _data(findings: Findings) -> Iterator[str]:
    settings, summary = findings.settings, findings.summary
    targets_by_scale: dict[tuple[str, ...], list[str]] = {}
    for target, levels in findings.levels.items():
        targets_by_scale.setdefault(tuple(levels), []).append(target)
    scales = "; ".join(
        f"{listed(targets)} on {len(levels)} levels ({', '.join(levels)})"
        for levels, targets in targets_by_scale.items()
    )
    counts = findings.study.table("levels")
    unlabelled = counts[counts["level"] == MISSING_LEVEL]
    missing = int(unlabelled[list(split_titles(findings.nested))].to_numpy().sum())
    yield f"The data were {findings.data_size}, graded for {scales}."
    if summary.skipped:
        yield f"Further rows of the sheet ({summary.skipped:,}) were excluded."
    if missing:
        yield f"Missing labels ({missing:,}) were left out for their own target only."
    yield split_sentence(settings, summary.folds)
    if not findings.nested:
        yield f"The test set held {findings.test_size}."
    yield grouping_sentence(settings)


def _training(findings: Findings) -> Iterator[str]:
    settings, summary = findings.settings, findings.summary
    # Reading the table raises an error if it is lost, where `findings.methods` would be empty.
    methods = sorted(set(findings.study.table("validation")["method"]) - {SELECTED.method})
    same_rows = " on the same rows" if len(methods) > 1 else ""
    seeds = f"{settings.repeats} seeds from" if settings.repeats > 1 else "seed"
    yield (
        f"With stairwise {summary.versions['stairwise']} we trained "
        f"{counted(len(methods), 'method')} ({', '.join(methods)}){same_rows}, "
        f"{counted(summary.trainings, 'training')} in all ({seeds} {settings.seed})."
    )
    for name in findings.backbones:
        yield f"Backbone {name}: {summary.backbones[name]}"
    yield _inputs(settings)
    yield _recipe(findings)
    if settings.class_weight:
        yield "Levels were weighed equally in the loss."


def _inputs(settings: Settings) -> str:
    if settings.kind == "series" and settings.horizon:
        return f"Events after time {settings.horizon:g} were left out."
    if not settings.pretrained:
        return ""
    if settings.mode != "finetune":
        pixels = f", on images of {settings.size} pixels a side" if settings.kind == "image" else ""
        return f"Only small heads were trained{pixels}."
    if settings.kind == "text":
        return "All weights were fine-tuned."
    changes = {
        f"rotation (up to {settings.rotation:g}°)": settings.rotation,
        f"cropping (to at least {percent(settings.crop)} of the area)": settings.crop < 1,
        f"stretching (by up to {settings.aspect:.3g})": settings.aspect > 1,
        f"brightness (±{percent(settings.brightness)})": settings.brightness,
        f"pixel noise (SD {settings.noise:.2g})": settings.noise,
        "horizontal flips": settings.flip,
    }
    used = [change for change, on in changes.items() if on]
    varied = f"random {listed(used)}" if used else "no augmentation"
    return f"All weights were fine-tuned at {settings.size} pixels, with {varied}."


def _recipe(findings: Findings) -> str:
    settings = findings.settings
    rates = settings.lr if isinstance(settings.lr, dict) else {"": settings.lr}
    rates = {name: rate for name, rate in rates.items() if name in findings.backbones} or rates
    parts = []
    if settings.optimizer:
        parts.append(OPTIMIZERS[settings.optimizer])
    if len(set(rates.values())) > 1:
        each = ", ".join(f"{rate:g} for {name}" for name, rate in rates.items())
        parts.append(f"learning rates of {each}")
    elif rate := next(iter(rates.values())):
        parts.append(f"a learning rate of {rate:g}")
    if settings.schedule == "cosine":
        parts.append("a cosine schedule")
    if settings.weight_decay:
        parts.append(f"a weight decay of {settings.weight_decay:g}")
    if settings.batch_size:
        parts.append(f"batches of {settings.batch_size}")
    if settings.epochs:
        epochs = counted(settings.epochs, "epoch")
        parts.append(f"at most {epochs}" if settings.patience else epochs)
    stop = "The last epoch was kept."
    if settings.patience:
        stop = (
            f"It was set to stop after {counted(settings.patience, 'epoch')} without a lower "
            "validation loss, and the best epoch was kept."
        )
    return f"Training used {listed(parts)}. {stop}" if parts else ""


def _statistics(findings: Findings) -> Iterator[str]:
    yield (
        "Probabilities were calibrated, and decoders and intervals of levels (approximately "
        f"{percent(findings.coverage)}, conformal) were fitted, on the pooled validation rows."
    )
    metric = term(findings.metric).name
    mean = ", averaged over the targets" if findings.several_targets else ""
    yield f"The backbone, method and decoder were chosen there too, by {metric}{mean}."
    if findings.nested:
        yield (
            "All of this was settled inside each outer fold, and metrics use the pooled outer "
            "predictions. The saved model was refitted on all the data and was not itself tested."
        )
    else:
        yield "No test label took part in fitting or in that choice."
    if findings.is_ensemble:
        yield "Trainings were scored singly (mean and SD) and with their predictions averaged."
    yield (
        f"The 95% confidence intervals come from {findings.settings.resamples:,} bootstrap "
        f"resamples of the test {findings.group_noun}s, and leave out the variation between "
        "trainings."
    )
    if findings.differences:
        yield "Paired differences were corrected for their number by the bootstrap max-T method."
