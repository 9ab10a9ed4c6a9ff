"""Migrate the manifest of a format-1 model. Its weights need no change."""

from __future__ import annotations

from typing import Any

# Format 1 stored the options of all kinds. The first kind whose first option is set was used.
INPUT_OPTIONS = {
    "image": ("image",),
    "text": ("text",),
    "series": ("id", "event_columns", "start", "horizon", "features", "categories"),
    "table": ("features", "categories"),
}
PREDICTOR_KEYS = ("networks", "copies", "components", "neck")


def migrate_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the same model's manifest in format 2."""
    options, key = stored["inputs"], stored["trained_with"]
    settings = key["settings"]
    kind = next((kind for kind, names in INPUT_OPTIONS.items() if options[names[0]]), "table")
    return stored | {
        "input": {"kind": kind, "options": {name: options[name] for name in INPUT_OPTIONS[kind]}},
        "sheet": {},
        "learner": settings["mode"],
        "predictor": {name: stored[name] for name in PREDICTOR_KEYS},
        "encoder": stored["backbone"],
        "history": {
            "backbone": key.get("backbone", ", ".join(settings["backbone"])),
            "about": stored["backbone"].get("about", ""),
            "group": settings["group"] or settings["id"],
            "metric": settings["metric"],
            "coverage": settings["coverage"],
        },
    }
