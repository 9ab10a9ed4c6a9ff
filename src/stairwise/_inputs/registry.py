"""The known kinds of input, and which of them a set of options asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from stairwise._errors import StairwiseError, unknown
from stairwise._inputs.base import Input
from stairwise._inputs.image.input import ImageInput
from stairwise._inputs.mixed.input import KIND_SEPARATOR, mix_of
from stairwise._inputs.series.input import SeriesInput
from stairwise._inputs.table.input import TableInput
from stairwise._inputs.text.input import TextInput
from stairwise._options import SheetOptions, flag
from stairwise._options.help import OptionHelp, options_of

InputClass = TypeVar("InputClass", bound=type[Input])

INPUTS: dict[str, type[Input]] = {
    cls.kind: cls for cls in (ImageInput, TextInput, TableInput, SeriesInput)
}


def register_input(cls: InputClass) -> InputClass:
    INPUTS[cls.kind] = cls
    return cls


def input_class(kind: str) -> type[Input]:
    if KIND_SEPARATOR in kind:
        return mix_of(*map(input_class, kind.split(KIND_SEPARATOR)))
    if kind not in INPUTS:
        raise unknown("kind of input", kind, INPUTS)
    return INPUTS[kind]


def selected_input(options: Mapping[str, Any]) -> type[Input]:
    """Return the kind of input that the options select, or the mix of several kinds."""
    given = [cls for cls in INPUTS.values() if _is_given(options.get(cls.selector))]
    # One kind may include another's columns, as a series includes static features.
    selected = [
        cls
        for cls in given
        if not any(cls.selector in other.model_fields for other in given if other is not cls)
    ]
    if not selected:
        *others, last = (flag(cls.selector) for cls in INPUTS.values())
        raise StairwiseError(f"Name the input with {', '.join(others)} or {last}.")
    return selected[0] if len(selected) == 1 else mix_of(*selected)


def prediction_options() -> list[OptionHelp]:
    """List the options that say where a trained model's new inputs are, and how to read them."""
    fixed = {name for cls in INPUTS.values() for name in (*cls.fixed_options, *cls.encoder_options)}
    return options_of([*INPUTS.values(), SheetOptions], without=fixed)


def _is_given(value: Any) -> bool:
    return len(value) > 0 if isinstance(value, str | list | tuple) else value is not None
