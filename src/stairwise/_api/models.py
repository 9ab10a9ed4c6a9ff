"""What can be done with a saved model: open it, grade with it, export it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stairwise._api.request import PathLike, SheetLike
from stairwise._errors import StairwiseError, require
from stairwise._sheets.writing import check_destination, write_sheet

if TYPE_CHECKING:
    from torch import nn

    from stairwise._model.model import Model


def load(folder: PathLike, *, backbone: nn.Module | None = None) -> Model:
    """Open a model folder. It needs no network, and runs no code from the folder.

    A model that was built on your own module needs one of the same class as `backbone`.
    """
    from stairwise._model.folder import load_model
    from stairwise._model.model import Model

    return Model(load_model(Path(folder).expanduser(), backbone))


def predict(
    model: PathLike | Model, source: SheetLike, *, out: PathLike | None = None, **options: Any
) -> pd.DataFrame:
    """Grade with `Model.predict` and its options, and write the table to `out` if it is given."""
    if out is not None:
        out = Path(out).expanduser()
        check_destination(out)
        for read in (source, options.get("events")):
            if isinstance(read, str | Path) and out.resolve() == Path(read).expanduser().resolve():
                raise StairwiseError(f"--out {out} is the input itself. Choose another file.")
    graded = _opened(model).predict(source, **options)
    if out is not None:
        write_sheet(graded, out)
    return graded


def export(model: PathLike | Model, *, out: PathLike, decoder: str | None = None) -> Path:
    """Write an image or table model as one ONNX file, checked against it in ONNX Runtime."""
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, extra="onnx", purpose="Export")
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise StairwiseError(f"--out {out}: name a file that ends in .onnx.")
    from stairwise._export.file import write_onnx

    write_onnx(_opened(model)._parts, path, decoder)
    return path


def _opened(model: PathLike | Model) -> Model:
    from stairwise._model.model import Model

    return model if isinstance(model, Model) else load(model)
