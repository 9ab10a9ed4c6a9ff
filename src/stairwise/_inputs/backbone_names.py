"""Whether a backbone's name is a folder, and how results show the name."""

from __future__ import annotations

from pathlib import Path


def is_folder(name: str, base: Path = Path()) -> bool:
    """Tell whether a name means a local folder below `base`, and not a model of that name.

    A folder that merely shares a model's name, such as a study called resnet18, does not count.
    """
    folder = base / name
    spelled_as_path = Path(name).is_absolute() or name.startswith(".")
    return folder.is_dir() and (spelled_as_path or (folder / "config.json").is_file())


def public_name(name: str) -> str:
    """Return the name that results and models show. For a folder, that is its last part."""
    folder = name.removeprefix("local-dir:")
    return Path(folder).resolve().name if is_folder(folder) else name
