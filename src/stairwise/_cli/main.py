"""The commands: a thin skin over the Python functions of the same names."""

import errno
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import stairwise
from stairwise._cli import results
from stairwise._cli.flags import with_flags
from stairwise._cli.terminal import say, watching
from stairwise._errors import StairwiseError, TrainingError
from stairwise._options import InputOptions, ScoreOptions, Settings

PARTLY_FAILED, MISTAKE, INTERRUPTED = 1, 2, 130
RESUME = "Run the same command again: finished work is kept."

app = typer.Typer(
    help="Grade images, text, tables and time series on an ordered scale.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback's local variables could hold patient data.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Sheet = Annotated[Path | None, typer.Argument(help="The label sheet, or a folder per level.")]
Out = Annotated[Path | None, typer.Option(help="The folder to write.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of options. Flags win over it.")]
ModelFolder = Annotated[Path, typer.Argument(help="A model folder.")]
Decoder = Annotated[str | None, typer.Option(help="Another of the model's fitted decoders.")]


def _print_version(asked: bool) -> None:
    if asked:
        say(stairwise.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("runs/demo"),
) -> None:
    """Run a whole study on synthetic chest phantoms."""
    _finish(stairwise.demo(out=out))


@app.command()
@with_flags(Settings)
def check(sheet: Sheet = None, config: Config = None, **options: Any) -> None:
    """Read everything, train nothing: level counts, the split and every problem."""
    results.print_checked(stairwise.check(sheet, config=config, **options))


@app.command()
@with_flags(Settings)
def compare(sheet: Sheet = None, out: Out = None, config: Config = None, **options: Any) -> None:
    """Study several methods; write a report and the best model. Run again, it resumes."""
    _finish(stairwise.compare(sheet, out=out, config=config, **options))


@app.command()
@with_flags(Settings, without={"methods", "test", "time", "test_from", "resamples", "gallery"})
def fit(
    sheet: Sheet = None,
    method: Annotated[str | None, typer.Option(help="The method. Default: condor.")] = None,
    out: Out = None,
    config: Config = None,
    **options: Any,
) -> None:
    """Train one method, with no test set, and save the average of its folds."""
    model = stairwise.fit(sheet, method=method, out=out, config=config, **options)
    say(f"Saved {model.method} with the decoder {model.decoder}{f' in {out}' if out else ''}.")


@app.command()
@with_flags(InputOptions, without=InputOptions.FIXED)
def predict(
    model: ModelFolder,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A sheet, an image or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(help="The sheet to write: .csv, .tsv, .xlsx or .parquet.")],
    decoder: Decoder = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:1 or mps.")] = "auto",
    **options: Any,
) -> None:
    """Grade new cases with a saved model."""
    from stairwise._model.model import ERROR_COLUMN

    graded = stairwise.predict(model, source, out=out, decoder=decoder, device=device, **options)
    failed = int(graded[ERROR_COLUMN].notna().sum()) if ERROR_COLUMN in graded else 0
    say(f"Graded {len(graded) - failed:,} of {len(graded):,} rows: {out}")
    raise typer.Exit(PARTLY_FAILED if failed else 0)


@app.command()
@with_flags(ScoreOptions, without={"decimal", "date_order"})
def score(
    sheet: Annotated[Path, typer.Argument(help="A sheet of grades.")], **options: Any
) -> None:
    """Measure the agreement of two columns: a model and a reader, or two readers."""
    if not {"truth", "pred"} <= options.keys():
        raise StairwiseError("Name the columns to compare with --truth and --pred.")
    results.print_scores(stairwise.score(sheet, **options))


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A study folder.")],
    gallery: Annotated[int, typer.Option(help="Show this many worst cases, with ids.")] = 0,
) -> None:
    """Redraw a study's report from its saved results."""
    say(f"Report: {stairwise.report(folder, gallery=gallery)}")


@app.command()
def export(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    decoder: Decoder = None,
) -> None:
    """Write an image or table model as one ONNX file."""
    say(f"Wrote {stairwise.export(model, out=out, decoder=decoder)}; ONNX Runtime agrees with it.")


@app.command()
def methods() -> None:
    """List the methods, and the decoders that suit each."""
    results.print_methods(stairwise.methods())


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that it holds.")] = False,
    folder: Annotated[Path | None, typer.Option("--cache", help="Another cache folder.")] = None,
) -> None:
    """Show or clear the cache of decoded images and embeddings."""
    from stairwise._cache import cache_root, cache_size, clear_cache

    root = cache_root(folder)
    if clear:
        clear_cache(root)
    say(f"{root}\n{cache_size(root) / 1e6:,.0f} MB")
    say("To move it, move the folder and name it in STAIRWISE_CACHE or --cache.", stderr=True)


def _finish(study: "stairwise.Study") -> None:
    results.print_ranking(study)
    raise typer.Exit(PARTLY_FAILED if study.failures else 0)


def _stop(message: str, status: int) -> NoReturn:
    say(message, stderr=True)
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn what users can mend into a message and an exit status."""
    try:
        with watching():
            app(arguments, prog_name="stairwise")
    except StairwiseError as error:
        _stop(f"Error: {error}", MISTAKE)
    except TrainingError as error:
        _stop(f"Error: {error}", PARTLY_FAILED)
    except MemoryError:
        _stop(f"Error: out of memory. Close other programs. {RESUME}", PARTLY_FAILED)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _stop(f"Error: {where}the disk is full. Free some space. {RESUME}", PARTLY_FAILED)
        _stop(
            f"Error: {where}{error.strerror or error}. Check the path and its permissions.", MISTAKE
        )
    except SystemExit as stopped:
        if stopped.code == INTERRUPTED:
            _stop(f"Interrupted. {RESUME}", INTERRUPTED)
        raise
