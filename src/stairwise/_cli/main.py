"""The commands. Each calls the Python function of the same name, and prints its result."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import rich_click as click

import stairwise
from stairwise._api.models import evaluate_options, predict_to_file, recalibrate_options
from stairwise._cache import cache_size, clear_cache
from stairwise._cases.proposal import Proposal
from stairwise._cli import printing
from stairwise._cli.terminal import PARTLY_FAILED, exiting_on_errors, say, watching, write_utf8
from stairwise._errors import StairwiseError
from stairwise._evaluation.predictions import ERROR_COLUMN
from stairwise._files import cache_root
from stairwise._inputs.registry import prediction_options
from stairwise._options import flag
from stairwise._options.base import without_none
from stairwise._options.groups import ScoreOptions
from stairwise._options.help import OptionHelp, options_of
from stairwise._study.settings import NOT_IN_FIT, study_options
from stairwise._torch_settings import set_for_process

Command = Callable[..., None]
METAVARS = {"int": "N", "float": "X", "PathLike": "PATH"}
FIRST_STUDY = "A first study needs only these"
FIRST_FLAGS = ("image", "text", "features", "target", "levels", "group")
# A long help scrolls, so its end repeats what its start says.
EXAMPLE = "A first study: stairwise compare labels.csv --image file --target grade --out runs/first"
STAGES = {
    "Start": ["app", "demo"],
    "Make a grader": ["check", "compare", "fit", "report"],
    "Test it": ["evaluate", "recalibrate", "score"],
    "Use it": ["predict", "explain", "serve", "export"],
    "Look up": ["methods", "cache"],
}
label_sheet = click.argument(
    "sheet", required=False, help="The label sheet, or a folder per level.", panel=FIRST_STUDY
)
model_folder = click.argument("model", help="A model folder.")
site_sheet = click.argument("sheet", help="The site's label sheet, or a folder per level.")
out_folder = click.option("--out", metavar="PATH", help="The folder to write.", panel=FIRST_STUDY)
config_file = click.option("--config", metavar="PATH", help="A TOML file of options. Flags win.")
other_decoder = click.option("--decoder", help="Another of the model's fitted decoders.")
grade_unfamiliar = click.option(
    "--grade-unfamiliar", is_flag=True, help="Also grade blank cases, and those far from training."
)


def flags(options: Sequence[OptionHelp]) -> Callable[[Command], Command]:
    """Give a command a flag per option. It receives each as text, or as None if not given.

    The option groups convert and check the values, so flags and keywords fail in the same way.
    """

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = _flag(option)(command)
        return command

    return decorate


def study_flags(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the flags of a study, with those of a first study ahead of the others."""
    options = {each.name: each for each in study_options(without)}
    first = [replace(options.pop(name), heading=FIRST_STUDY) for name in FIRST_FLAGS]
    return flags([*first, *options.values()])


def _flag(option: OptionHelp) -> Callable[[Command], Command]:
    name = flag(option.name)
    shared: dict[str, Any] = {"help": option.text, "panel": option.heading}
    if option.annotation == "bool":
        return click.option(f"{name}/--no-{name[2:]}", default=None, **shared)
    if isinstance(option.field.default, tuple):
        return click.option(name, metavar="A,B", multiple=True, callback=_join, **shared)
    if option.choices:
        shared["help"] += f" Values: {' | '.join(option.choices)}"
    return click.option(name, metavar=METAVARS.get(option.annotation, "VALUE"), **shared)


def _join(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> str | None:
    """A flag that takes a list may also be repeated."""
    return ",".join(values) if values else None


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    panels=[click.RichCommandPanel(stage, commands=names) for stage, names in STAGES.items()],
)
@click.rich_config({"commands_before_options": True})
@click.version_option(stairwise.__version__, message="%(version)s", help="Print the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Grade images, text, tables and time series on an ordered scale.

    Begin with `stairwise check SHEET`, which proposes a command for your data.
    """
    context.with_resource(exiting_on_errors())
    context.with_resource(watching())


@app.command("app")
@click.argument("folder", default=".", help="The folder of your data. Default: the current one.")
@click.option("--port", default=0, help="The port. Default: a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def open_app(**options: Any) -> None:
    """Grade cases, train a model and use it, all in a browser."""
    stairwise.app(**options)


@app.command()
@click.option("--out", metavar="PATH", default="runs/demo", help="The folder to write.")
def demo(out: str) -> None:
    """Run a whole study on synthetic chest phantoms."""
    _finish(stairwise.demo(out=out), out)


@app.command()
@label_sheet
@config_file
@study_flags()
def check(**options: Any) -> None:
    """Propose a command for a sheet. With that command's flags, find every problem in the data."""
    found: stairwise.Checked | Proposal = stairwise.check(**options)
    if isinstance(found, Proposal):
        printing.print_proposal(found)
    else:
        printing.print_checked(found)


@app.command(epilog=EXAMPLE)
@label_sheet
@out_folder
@config_file
@study_flags()
def compare(**options: Any) -> None:
    """Study several methods; write a report and the best model. Run again, it resumes."""
    _finish(stairwise.compare(**options), options["out"])


@app.command()
@label_sheet
@click.option("--method", help="The method. Default: condor.")
@out_folder
@config_file
@study_flags(without=NOT_IN_FIT)
def fit(out: str | None, **options: Any) -> None:
    """Train one method, with no test set, and save the average of its folds."""
    model = stairwise.fit(out=out, **options)
    say(f"Saved {model.method} with the decoder {model.decoder}{f' in {out}' if out else ''}.")


@app.command()
@model_folder
@click.argument("source", metavar="INPUT", help="A sheet, an image or a folder of images.")
@click.option("--out", help="The sheet to write: .csv, .tsv, .xlsx or .parquet. Else it prints.")
@other_decoder
@click.option("--device", default="auto", help="cpu, cuda, cuda:1 or mps.")
@grade_unfamiliar
@flags(prediction_options())
def predict(model: str, out: str | None, **options: Any) -> None:
    """Grade new cases with a saved model."""
    loaded = stairwise.load(model)
    if out is None:
        graded = stairwise.predict(loaded, **options)
        failed = _count_failed(graded)
        printing.print_grades(graded, loaded.levels)
    else:
        done, rows = predict_to_file(loaded, out=out, **options)
        failed = rows - done
        say(f"Graded {done:,} of {rows:,} rows: {out}")
    sys.exit(PARTLY_FAILED if failed else 0)


@app.command()
@model_folder
@site_sheet
@click.option("--out", metavar="PATH", required=True, help="The folder to write.")
@click.option(
    "--against", metavar="MODEL", multiple=True, help="Another model to compare. May be repeated."
)
@flags(evaluate_options())
def evaluate(**options: Any) -> None:
    """Test a saved model on another site's labelled cases, with the whole report."""
    paths = (options[name] for name in ("model", "sheet", "out"))
    printing.print_evaluation(stairwise.evaluate(**options), *paths)


@app.command()
@model_folder
@site_sheet
@click.option("--out", metavar="PATH", required=True, help="The new model folder to write.")
@flags(recalibrate_options())
def recalibrate(out: str, **options: Any) -> None:
    """Refit a model's calibration, decoders and operating points to another site."""
    stairwise.recalibrate(out=out, **options)
    say(f"Model: {out}\nIts README.md gives the scores before and after.")


@app.command()
@model_folder
@click.argument("source", metavar="INPUT", help="A sheet, an image or a folder of images.")
@click.option("--out", metavar="PATH", required=True, help="The folder to write.")
@other_decoder
@click.option("--device", default="auto", help="cpu, cuda, cuda:1 or mps.")
@grade_unfamiliar
@flags(prediction_options())
def explain(out: str, **options: Any) -> None:
    """Show what moved each grade: heat maps, words, columns or variables over time."""
    graded = stairwise.explain(out=out, **options)
    failed = _count_failed(graded)
    page = Path(out, "explanations.html")
    say(f"Explained {len(graded) - failed:,} of {len(graded):,} rows: {page}")
    sys.exit(PARTLY_FAILED if failed else 0)


@app.command()
@click.argument("sheet", help="A sheet of grades.")
@flags(options_of([ScoreOptions], without=("date_order",)))
def score(**options: Any) -> None:
    """Measure the agreement of two columns: a model and a reader, or two readers."""
    if not (options["truth"] and options["pred"]):
        raise StairwiseError("Name the columns to compare with --truth and --pred.")
    printing.print_scores(stairwise.score(**without_none(options)))


@app.command()
@click.argument("folder", help="A study folder.")
@click.option("--gallery", default=0, help="Show this many worst cases, with ids.")
def report(folder: str, gallery: int) -> None:
    """Redraw a study's report from its saved results."""
    say(f"Report: {stairwise.report(folder, gallery=gallery)}")


@app.command()
@model_folder
@click.option("--out", metavar="PATH", required=True, help="The .onnx file to write.")
@other_decoder
def export(model: str, out: str, decoder: str | None) -> None:
    """Write a model as one ONNX file."""
    say(f"Wrote {stairwise.export(model, out=out, decoder=decoder)}; ONNX Runtime agrees with it.")


@app.command()
@model_folder
@click.option("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", default=8000, help="The port; 0 takes a free one. Default: 8000.")
@click.option("--no-token", is_flag=True, help="Let every user of this machine in. Loopback only.")
@click.option("--public-url", metavar="URL", help="The address that browsers use, behind a proxy.")
@click.option("--box", metavar="A,B", help="Ask for a region: left,top,right,bottom. Or 'none'.")
@other_decoder
@click.option("--device", default="auto", help="cpu, cuda, cuda:1 or mps.")
@grade_unfamiliar
def serve(**options: Any) -> None:
    """Grade with a saved model on a local page, and through a JSON API."""
    stairwise.serve(**options)


@app.command()
def methods() -> None:
    """List the methods, and the decoders that suit each."""
    printing.print_methods(stairwise.methods(networks_only=False))


@app.command()
@click.option("--clear", is_flag=True, help="Delete all that it holds.")
@click.option("--cache", "folder", type=Path, help="Another cache folder.")
def cache(clear: bool, folder: Path | None) -> None:
    """Show or clear the cache of decoded images and embeddings."""
    root = cache_root(folder)
    if clear:
        clear_cache(root)
    say(f"{root}\n{cache_size(root) / 1e6:,.0f} MB")
    say("To move it, move the folder and name it in STAIRWISE_CACHE or --cache.", stderr=True)


def _count_failed(graded: pd.DataFrame) -> int:
    return int(graded[ERROR_COLUMN].notna().sum()) if ERROR_COLUMN in graded else 0


def _finish(study: stairwise.Study, out: str | None) -> None:
    printing.print_study(study, out)
    sys.exit(PARTLY_FAILED if study.failures else 0)


def main(arguments: list[str] | None = None) -> None:
    set_for_process()
    write_utf8()
    # On Windows, click would otherwise expand wildcards and variables inside users' values.
    app(arguments, prog_name="stairwise", windows_expand_args=False)
