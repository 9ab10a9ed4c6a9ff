"""The list of methods."""

from __future__ import annotations

import pandas as pd

from stairwise._ordinal.decoders import decoder_names
from stairwise._ordinal.methods import expand_methods, method_names


def methods(*, networks_only: bool = True) -> pd.DataFrame:
    """List the registered methods.

    Args:
        networks_only: Whether to list only the methods that a head or a loss takes. If false,
            `proportional-odds`, `boosting` and `blend` are listed too.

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
        for method in expand_methods(method_names(networks_only=networks_only))
    )
