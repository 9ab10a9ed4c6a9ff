"""Settings files: the user's `--config`, and the `study.toml` that every study writes."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from stairwise._errors import StairwiseError
from stairwise._files import write_text
from stairwise._options import Held, Settings

FORMAT = 1
OF_THIS_MACHINE = {"scheduler", "workers", "cache"}
PATHS = ("sheet", "out", "root", "events", "cache")


def read_config(path: Path) -> dict[str, Any]:
    """The options in a file, by their Python names. Paths count from the file's folder."""
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StairwiseError(
            f"The settings file {path} cannot be read: {error.strerror}."
        ) from None
    except UnicodeDecodeError:
        raise StairwiseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise StairwiseError(
            f"{path} is not valid TOML: {error}. Words need quotes; put a Windows path in 'single' "
            "ones."
        ) from None
    options = {name.replace("-", "_"): value for name, value in stored.items()}
    found = options.pop("format", FORMAT)
    if found not in range(1, FORMAT + 1):
        raise StairwiseError(
            f"{path} has format {found!r}, and this stairwise reads up to format {FORMAT}. "
            "Upgrade stairwise."
        )
    for name in options.keys() & PATHS:
        options[name] = path.parent / Path(str(options[name])).expanduser()
    if isinstance(options.get("backbone"), str | list):
        names = Settings.of(backbone=options["backbone"]).backbone
        options["backbone"] = [
            str(path.parent / name) if (path.parent / name).is_dir() else name for name in names
        ]
    return options


def write_config(path: Path, settings: Settings, sheet: Path | None) -> None:
    """Write every setting, with absolute paths so that the file works from anywhere."""
    left_out = OF_THIS_MACHINE | ({"events"} if isinstance(settings.events, Held) else set())
    options = settings.model_dump(mode="json", exclude_none=True, exclude=left_out)
    options = ({"sheet": sheet} if sheet else {}) | options
    for name in options.keys() & PATHS:
        options[name] = str(Path(options[name]).absolute())
    options["backbone"] = [
        str(Path(name).absolute()) if Path(name).is_dir() else name for name in settings.backbone
    ]
    write_text(path, tomli_w.dumps({"format": FORMAT} | options))
