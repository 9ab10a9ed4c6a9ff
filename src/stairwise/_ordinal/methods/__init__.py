"""Methods: how many outputs a network has for a target, and their loss against a true level."""

import importlib
import pkgutil

from stairwise._ordinal.methods import families
from stairwise._ordinal.methods.base import Method
from stairwise._ordinal.methods.encoding import Encoding
from stairwise._ordinal.methods.layout import Layout
from stairwise._ordinal.methods.registry import (
    expand_methods,
    get_method,
    method_from_json,
    method_names,
    method_to_json,
    network_method,
    register_encoding,
    register_method,
)

for _family in pkgutil.iter_modules(families.__path__):
    importlib.import_module(f"{families.__name__}.{_family.name}")

__all__ = [
    "Encoding",
    "Layout",
    "Method",
    "expand_methods",
    "get_method",
    "method_from_json",
    "method_names",
    "method_to_json",
    "network_method",
    "register_encoding",
    "register_method",
]
