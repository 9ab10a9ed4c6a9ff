"""Turn options into a command's flags."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rich_click as click

from stairwise._options import flag
from stairwise._options.help import OptionHelp

Command = Callable[..., None]
METAVARS = {"int": "N", "float": "X", "PathLike": "PATH"}


def flags(options: Sequence[OptionHelp]) -> Callable[[Command], Command]:
    """Give a command a flag per option. It receives each as text, or as None if not given.

    The option groups convert and check the values, so flags and keywords fail in the same way.
    """

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = _flag(option)(command)
        return command

    return decorate


def _flag(option: OptionHelp) -> Callable[[Command], Command]:
    name = flag(option.name)
    shared: dict[str, Any] = {"help": option.text, "panel": option.heading}
    if option.annotation == "bool":
        return click.option(f"{name}/--no-{name[2:]}", default=None, **shared)
    if isinstance(option.field.default, tuple):
        return click.option(name, metavar="A,B", multiple=True, callback=_join, **shared)
    if option.choices:
        shared["help"] += f" Values: {' | '.join(option.choices)}"
    return click.option(name, metavar=METAVARS.get(option.annotation, "VALUE"), **shared)


def _join(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> str | None:
    """A flag that takes a list may also be repeated."""
    return ",".join(values) if values else None
