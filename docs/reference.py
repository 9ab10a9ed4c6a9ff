"""A MkDocs hook that writes the references of the commands and of the API from the code.

A page asks for them with a line `<!-- generated: commands -->` or `<!-- generated: api -->`.
"""

import html
import inspect
import re
from collections import defaultdict

import click

import stairwise
from stairwise._cli.main import app

MARKER = re.compile(r"^<!-- generated: (\w+) -->$", re.MULTILINE)
# These are read from their source, so that building the site needs neither Keras nor Lightning.
FRAMEWORK_MODULES = ("stairwise.torch", "stairwise.torch.metrics", "stairwise.keras")


def as_text(help_text):
    """Keep Markdown from reading markup into a help text, such as the brackets of a pattern."""
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", html.escape(help_text, quote=False))


def option_row(option):
    names = ", ".join(f"`{name}`" for name in [*option.opts, *option.secondary_opts])
    if not option.is_flag:
        names = f"`{option.opts[0]} {option.metavar or 'VALUE'}`"
    return f"| {names} | {as_text(option.help)} |"


def option_panels(command):
    """Give the command's options as table rows, under the headings that `--help` uses."""
    panels = defaultdict(list)
    for option in command.params:
        if isinstance(option, click.Option):
            panels[option.panel or "General"].append(option_row(option))
    return panels


def usage(command):
    words = ["stairwise", command.name]
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            words.append(parameter.human_readable_name)
        elif parameter.required:
            words.append(f"{parameter.opts[0]} {parameter.metavar or 'VALUE'}")
    return " ".join([*words, "[OPTIONS]"] if option_panels(command) else words)


def command_section(command):
    """Describe one command. A group of options that `compare` shares is only linked to."""
    study_panels = option_panels(app.commands["compare"])
    lines = [f"## {command.name}", "", as_text(command.help), ""]
    lines += ["```text", usage(command), "```", ""]
    for argument in command.params:
        if isinstance(argument, click.Argument):
            lines.append(f"- `{argument.human_readable_name}`: {as_text(argument.help)}")
    shared = []
    for heading, rows in option_panels(command).items():
        if command.name != "compare" and heading != "General" and rows == study_panels.get(heading):
            shared.append(heading)
        else:
            lines += ["", f"| {heading} | Meaning |", "|---|---|", *rows]
    if shared:
        groups = "; ".join(shared)
        lines += ["", f"It also takes these groups of [`compare`'s options](#compare): {groups}."]
    return "\n".join(lines)


def commands():
    overview = [f"| [`{name}`](#{name}) | {each.help} |" for name, each in app.commands.items()]
    table = "\n".join(["| Command | What it does |", "|---|---|", *overview])
    return "\n\n".join([table, *map(command_section, app.commands.values())])


def api():
    """Give mkdocstrings a directive for each public name."""
    functions, classes = [], []
    for name in stairwise.__all__:
        member = getattr(stairwise, name)
        entry = f"::: stairwise.{name}"
        if name in app.commands and "options" in inspect.signature(member).parameters:
            entry += f"\n\nThe options are those of [`stairwise {name}`](commands.md#{name})."
        (classes if inspect.isclass(member) else functions).append(entry)
    modules = [
        f"::: {module}\n    options:\n      heading_level: 2" for module in FRAMEWORK_MODULES
    ]
    return "\n\n".join(["## Functions", *functions, "## Classes", *classes, *modules])


def on_page_markdown(markdown, **_):
    writers = {"commands": commands, "api": api}
    return MARKER.sub(lambda marker: writers[marker[1]](), markdown)
