"""Ordinal regression with neural networks.

Each name is imported when it is first used, so `import stairwise` loads no deep-learning
framework. Heads and losses are in `stairwise.torch` and `stairwise.keras`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stairwise._api.catalogue import methods
    from stairwise._api.check import Checked, check
    from stairwise._api.demo import demo
    from stairwise._api.explain import explain
    from stairwise._api.external import evaluate, recalibrate
    from stairwise._api.models import export, load, predict
    from stairwise._api.report import report
    from stairwise._api.score import score
    from stairwise._api.serve import serve
    from stairwise._api.train import compare, fit
    from stairwise._errors import StairwiseError
    from stairwise._estimator import OrdinalClassifier, TrainedClassifier, kappa_scorer
    from stairwise._model.model import Model
    from stairwise._ordinal.decision import Decision
    from stairwise._ordinal.decoders import register_decoder
    from stairwise._ordinal.methods import Method, register_encoding, register_method
    from stairwise._ordinal.metrics.agreement import kappa
    from stairwise._ordinal.ops import Ops
    from stairwise._study.saved import Study

__version__ = "0.1.0"
__all__ = [
    "Checked",
    "Decision",
    "Method",
    "Model",
    "Ops",
    "OrdinalClassifier",
    "StairwiseError",
    "Study",
    "TrainedClassifier",
    "check",
    "compare",
    "demo",
    "evaluate",
    "explain",
    "export",
    "fit",
    "kappa",
    "kappa_scorer",
    "load",
    "methods",
    "predict",
    "recalibrate",
    "register_decoder",
    "register_encoding",
    "register_method",
    "report",
    "score",
    "serve",
]

_HOMES = {
    "_api.catalogue": ("methods",),
    "_api.check": ("Checked", "check"),
    "_api.demo": ("demo",),
    "_api.external": ("evaluate", "recalibrate"),
    "_api.explain": ("explain",),
    "_api.models": ("export", "load", "predict"),
    "_api.report": ("report",),
    "_api.score": ("score",),
    "_api.serve": ("serve",),
    "_api.train": ("compare", "fit"),
    "_ordinal.decoders": ("register_decoder",),
    "_errors": ("StairwiseError",),
    "_estimator": ("OrdinalClassifier", "TrainedClassifier", "kappa_scorer"),
    "_ordinal.methods": ("Method", "register_encoding", "register_method"),
    "_ordinal.metrics.agreement": ("kappa",),
    "_ordinal.ops": ("Ops",),
    "_ordinal.decision": ("Decision",),
    "_model.model": ("Model",),
    "_study.saved": ("Study",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
