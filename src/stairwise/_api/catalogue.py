"""The list of methods."""

from __future__ import annotations

import pandas as pd

from stairwise._ordinal.decoders import decoder_names
from stairwise._ordinal.methods import expand_methods


def methods() -> pd.DataFrame:
    """List the registered methods.

    Returns:
        A row per method: its name (`method`), what it does (`summary`), its `settings` with their
        defaults, and the `decoders` that suit it.

    Example:
        >>> stairwise.methods().set_index("method").loc["gaussian", "settings"]
        'variance=1.0'
    """
    return pd.DataFrame(
        {
            "method": method.name,
            "summary": method.summary,
            "settings": ", ".join(f"{key}={value}" for key, value in method.settings.items()),
            "decoders": ", ".join(decoder_names(method)),
        }
        for method in expand_methods(["all"])
    )
