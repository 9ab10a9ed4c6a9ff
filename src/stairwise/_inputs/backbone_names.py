"""Whether a backbone's name is a folder, and how results show the name."""

from __future__ import annotations

from pathlib import Path


def is_folder(name: str, base: Path = Path()) -> bool:
    """Tell whether a name means a local folder below `base`, and not a model of that name.

    A folder that merely shares a model's name, such as a study called resnet18, does not count.
    """
    folder = base / name
    spelled_as_path = Path(name).is_absolute() or name.startswith(".")
    has_config = (folder / "config.json").is_file()
    return folder.is_dir() and (spelled_as_path or has_config or is_model(str(folder)))


def public_name(name: str) -> str:
    """Return the name that results and models show. For a folder, that is its last part."""
    folder = name.removeprefix("local-dir:")
    if not is_folder(folder):
        return name
    path = Path(folder).resolve()
    # Every study calls its model "model", so the study's own name says more.
    return path.parent.name if is_model(folder) and path.name == "model" else path.name


def is_model(name: str) -> bool:
    """Tell whether a name is the folder of a stairwise model."""
    return Path(name, "model.json").is_file()
