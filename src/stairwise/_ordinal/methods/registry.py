"""Methods by name, and as JSON."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from stairwise._errors import StairwiseError, unknown
from stairwise._ordinal.methods.base import Method
from stairwise._ordinal.methods.encoding import Encoding, OwnEncoding, as_rows

PAPER = ("onehot", "gaussian", "continuous", "progress", "soft-progress", "binary")
_LISTED_FIRST = (*PAPER, "condor", "coral", "softmax")
_METHODS: dict[str, Method] = {}

MethodClass = TypeVar("MethodClass", bound=type[Method])


def register_method(cls: MethodClass) -> MethodClass:
    """Make a subclass of `Method` known by its `name`, to studies and heads. A class decorator."""
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise StairwiseError(f"register_method takes a subclass of Method, not {cls!r}.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise StairwiseError(f"{cls.__name__} must define {missing}.")
    for field in dataclasses.fields(cls):
        if field.repr and not isinstance(field.default, bool | int | float | str):
            raise StairwiseError(
                f"The setting {field.name!r} of {cls.__name__} needs a default "
                "that is a number, a string or a boolean."
            )
    _add(cls())
    return cls


def register_encoding(
    name: str, table: Any | Callable[[int], Any], *, decoders: Sequence[str] = ("l1",)
) -> None:
    """Make an encoding known by `name`, to studies and heads.

    `table` has one target vector for each level, or is a function from the number of levels to
    such a table. `decoders` are those of `argmax`, `l1` and `dot` that suit it; the first is its
    default. A saved model carries the table, so it loads without this call.
    """
    source = table if callable(table) else (as_rows(name, table),)
    names = (decoders,) if isinstance(decoders, str) else tuple(decoders)
    encoding = OwnEncoding(name, source, names)
    if not callable(source):
        encoding.table(len(source[0]))
    _add(encoding)


def _add(method: Method) -> None:
    name = getattr(method, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise StairwiseError(
            "A method needs a name of lower-case letters, digits, '-' and '_' "
            f"that starts with a letter, not {name!r}."
        )
    # A user's own method may be replaced, as happens when a notebook's cell is run again.
    built_in = type(_METHODS.get(name)).__module__.startswith(f"{__package__}.families")
    if built_in or name in ("paper", "all"):
        raise StairwiseError(f"The name {name!r} is taken by stairwise. Choose another.")
    _METHODS[name] = method


def method_names() -> tuple[str, ...]:
    """The names of all registered methods, those of a default study first."""
    return (*_LISTED_FIRST, *(name for name in _METHODS if name not in _LISTED_FIRST))


def get_method(spec: str | Method, **settings: Any) -> Method:
    """The method of a name. Settings follow the name, or are keywords.

    >>> get_method("gaussian:variance=2") == get_method("gaussian", variance=2.0)
    True
    """
    if isinstance(spec, Method):
        method = spec
    else:
        name, *pairs = (part.strip() for part in str(spec).split(":"))
        if name not in _METHODS:
            raise unknown("method", name, method_names())
        method = _METHODS[name]
        for pair in pairs:
            key, equals, value = pair.partition("=")
            if not equals:
                raise StairwiseError(f"{spec}: write a setting as name:setting=value.")
            settings.setdefault(key.strip(), value.strip())
    changes = {key: _setting(method, key, value) for key, value in settings.items()}
    return dataclasses.replace(method, **changes) if changes else method


def _setting(method: Method, key: str, value: Any) -> Any:
    if not method.settings:
        raise StairwiseError(f"The method {method.name!r} has no settings, so no {key!r}.")
    if key not in method.settings:
        raise unknown(f"{method.name} setting", key, method.settings)
    kind: type = next(type(item.default) for item in dataclasses.fields(method) if item.name == key)
    try:
        if kind is bool:
            return {"true": True, "false": False}[str(value).lower()]
        return kind(str(value))
    except (KeyError, ValueError):
        need = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise StairwiseError(f"{method.name}:{key}={value}: {key} must be {need}.") from None


def expand_methods(names: Iterable[str | Method]) -> tuple[Method, ...]:
    """The methods of a list of names, where `paper` and `all` stand for many, each once."""
    groups: dict[str | Method, Sequence[str]] = {"paper": PAPER, "all": method_names()}
    specs = [spec for name in names for spec in groups.get(name, [name])]
    return tuple(dict.fromkeys(get_method(spec) for spec in specs))


def method_to_json(method: Method, num_levels: Sequence[int]) -> dict[str, Any]:
    """What a saved model records of its method. A user's encoding brings its tables along."""
    if isinstance(method, Encoding) and not type(method).__module__.startswith(
        f"{__package__}.families"
    ):
        return {
            "name": method.spec,
            "tables": [method.table(count).tolist() for count in sorted(set(num_levels))],
            "decoders": list(method.paper_decoders),
        }
    # Defaults are written too, so that a later change of one leaves saved models as they are.
    return {"name": method.name, "settings": method.settings}


def method_from_json(saved: Mapping[str, Any]) -> Method:
    """The method that `method_to_json` recorded."""
    try:
        name = str(saved["name"])
        if "tables" in saved:
            tables = tuple(as_rows(name, table) for table in saved["tables"])
            return OwnEncoding(name, (tables[0], *tables[1:]), tuple(saved["decoders"]))
        settings = {str(key): value for key, value in saved["settings"].items()}
    except (AttributeError, LookupError, TypeError):
        raise StairwiseError("The saved description of the method is damaged.") from None
    if name not in _METHODS:
        raise StairwiseError(
            f"The saved method {name!r} is not registered. If it is your own, run its "
            "register_method first; otherwise upgrade stairwise."
        )
    return get_method(name, **settings)
