"""Join a settings file and keywords into one validated request."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._options import Settings
from stairwise._ordinal.methods import Method, expand_methods
from stairwise._study.config import read_config

PathLike = str | os.PathLike[str]
SheetLike = PathLike | pd.DataFrame


@dataclass(frozen=True)
class Request:
    sheet: Path | pd.DataFrame
    out: Path | None
    settings: Settings
    methods: tuple[Method, ...]
    modules: dict[str, Any]

    @property
    def folder(self) -> Path:
        if self.out is None:
            raise StairwiseError("Name a folder for the results with --out.")
        return self.out


def read_request(
    sheet: SheetLike | None, out: PathLike | None, config: PathLike | None, options: dict[str, Any]
) -> Request:
    """Keywords win over the file, and None means "not given"."""
    given = {"sheet": sheet, "out": out} | options
    merged = read_config(Path(config).expanduser()) if config else {}
    merged |= {name: value for name, value in given.items() if value is not None}
    source, folder = merged.pop("sheet", None), merged.pop("out", None)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise StairwiseError("Name the label sheet: a file, a folder of images or a DataFrame.")

    methods = _listed(merged.get("methods", ()))
    objects = {method.spec: method for method in methods if isinstance(method, Method)}
    if objects:
        merged["methods"] = [item.spec if isinstance(item, Method) else item for item in methods]
    modules: dict[str, Any] = {}
    if "backbone" in merged and not isinstance(merged["backbone"], str):
        merged["backbone"], modules = _own_backbones(merged["backbone"])
    settings = Settings.of(**merged)
    for name in ("root", "events", "cache"):
        if isinstance(path := getattr(settings, name), Path):
            settings = settings.model_copy(update={name: path.expanduser().absolute()})
    return Request(
        sheet=source if isinstance(source, pd.DataFrame) else Path(source).expanduser(),
        out=Path(folder).expanduser() if folder else None,
        settings=settings,
        methods=expand_methods(objects.get(name, name) for name in settings.methods),
        modules=modules,
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _own_backbones(given: Any) -> tuple[list[Any], dict[str, Any]]:
    """Take the user's modules out of a list of backbones, leaving their names in their places."""
    names, modules = [], {}
    for item in _listed(given):
        if hasattr(item, "state_dict"):
            item = {type(item).__name__: item}
        if not isinstance(item, Mapping):
            names.append(item)
            continue
        for name, module in item.items():
            if name in modules or not hasattr(module, "state_dict"):
                raise StairwiseError(
                    "Give each of your own backbones a name of its own and a torch module: "
                    'backbone=[{"small": first}, {"large": second}].'
                )
            names.append(name)
            modules[name] = module
    return names, modules
