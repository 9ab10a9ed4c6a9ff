"""What can be done with a saved model: open it, grade with it, export it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from stairwise._errors import StairwiseError, require
from stairwise._inputs.registry import prediction_options
from stairwise._keywords import PredictKeywords
from stairwise._options.base import PathLike
from stairwise._options.help import documents
from stairwise._sheets.writing import check_destination, write_output
from stairwise._threads import load_torch

if TYPE_CHECKING:
    from torch import nn

    from stairwise._model.model import Model
    from stairwise._model.new_cases import Cases


def load(folder: PathLike, *, backbone: nn.Module | None = None) -> Model:
    """Open a model folder. This needs no network, and runs no code from the folder.

    Args:
        folder: A folder that `fit` wrote, or the folder `model` inside a study.
        backbone: For a model that was built on your own module, a module of the same class.

    Returns:
        The model.

    Example:
        >>> stairwise.load(study_folder / "model").levels
        {'grade': ['0', '1', '2']}
    """
    load_torch()
    from stairwise._model.folder import load_model
    from stairwise._model.model import Model

    path = Path(folder).expanduser().absolute()
    return Model(load_model(path, backbone), path)


@documents(prediction_options())
def predict(
    model: PathLike | Model,
    source: Cases,
    *,
    out: PathLike | None = None,
    decoder: str | None = None,
    device: str = "auto",
    **options: Unpack[PredictKeywords],
) -> pd.DataFrame:
    """Grade new cases with a saved model.

    Args:
        model: A model, or its folder.
        source: A sheet, a DataFrame, images or a list of texts, as for `Model.predict`.
        out: A file to write the result to: .csv, .tsv, .xlsx or .parquet.
        decoder: Another of the model's fitted decoders.
        device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
        **options: Where the inputs are and how to read them, if not as in training.

    Returns:
        The input with its grades, as `Model.predict` gives it.

    Example:
        >>> graded = stairwise.predict(study_folder / "model", pd.DataFrame({"dose": [0.2, 2.8]}))
        >>> graded["grade_predicted"].tolist()
        ['0', '2']
    """
    if out is not None:
        out = Path(out).expanduser()
        sources = source if isinstance(source, list | tuple) else [source]
        check_destination(out, inputs=[*sources, options.get("events")])
    graded = opened(model).predict(source, decoder=decoder, device=device, **options)
    if out is not None:
        write_output(graded, out)
    return graded


def export(model: PathLike | Model, *, out: PathLike, decoder: str | None = None) -> Path:
    """Write an image or table model as one ONNX file, and check it in ONNX Runtime.

    This needs the extra `onnx`.

    Args:
        model: A model, or its folder.
        out: The file to write. Its name ends in .onnx.
        decoder: Another of the model's fitted decoders.

    Returns:
        The file's path.

    Example:
        >>> stairwise.export(study_folder / "model", out="grader.onnx").name
        'grader.onnx'
    """
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, extra="onnx", purpose="Export")
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise StairwiseError(f"--out {out}: name a file that ends in .onnx.")
    from stairwise._model.onnx_file import write_onnx

    write_onnx(opened(model)._grader, path, decoder)
    return path


def opened(model: PathLike | Model) -> Model:
    load_torch()
    from stairwise._model.model import Model

    return model if isinstance(model, Model) else load(model)
