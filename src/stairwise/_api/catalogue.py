"""The list of methods."""

from __future__ import annotations

import pandas as pd

from stairwise._ordinal.decoders import decoder_names
from stairwise._ordinal.methods import expand_methods


def methods() -> pd.DataFrame:
    """Every registered method: its name, what it does, its settings and the decoders that suit it.

    >>> methods().set_index("method").loc["gaussian", "settings"]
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
