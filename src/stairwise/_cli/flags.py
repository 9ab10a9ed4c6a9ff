"""Turn the fields of a settings class into a command's flags."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from stairwise._options import Options, flag

# Each heading of the help starts at this field.
HEADINGS = {
    "worksheet": "Data",
    "test": "Split",
    "methods": "Study",
    "epochs": "Training",
    "size": "Images and series",
    "device": "Running",
}
LISTS = {"target", "methods", "backbone", "features", "categories", "truth", "pred"}

Command = Callable[..., None]


def with_flags(options: type[Options], *, without: Collection[str] = ()) -> Callable[..., Command]:
    """Give a command that takes `**options` a flag per field. It receives the given ones, as text.

    The settings class converts and checks them, so flags and keywords fail alike.
    """

    def decorate(command: Command) -> Command:
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        heading = "Options"
        for name, field in options.model_fields.items():
            heading = HEADINGS.get(name, heading)
            if name not in without:
                parameters.append(_parameter(name, field, heading))

        @functools.wraps(command)
        def run(**given: Any) -> None:
            joined = {name: ",".join(given[name]) for name in LISTS if given.get(name)}
            command(
                **{name: value for name, value in (given | joined).items() if value is not None}
            )

        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(name: str, field: FieldInfo, heading: str) -> inspect.Parameter:
    switch = field.annotation is bool
    default = field.default
    shown = ",".join(default) if isinstance(default, tuple) else default
    shown = f"{shown:.4g}" if isinstance(shown, float) else shown
    option = typer.Option(
        f"{flag(name)}/--no-{flag(name)[2:]}" if switch else flag(name),
        help=f"{field.description}{'' if switch or shown in (None, '') else f' Default: {shown}.'}",
        metavar=None if switch else "VALUE",
        show_default=False,
        rich_help_panel=heading,
    )
    kind = bool | None if switch else list[str] | None if name in LISTS else str | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )
