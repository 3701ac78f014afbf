"""Rewrites the generated section of the command, config and troubleshooting pages from the code.

Usage: python scripts/generate_reference.py
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command  # noqa: TID251

from converter.cli import app, ci
from converter.common.error_codes import ErrorCode
from converter.config.schema import Config

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
GENERATED_SECTION = re.compile(r"(?s)(?<=<!-- generate_reference\.py -->\n).*(?=<!-- end -->)")


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def describe_parameter(parameter: Any) -> str:
    """Return the name, help text, choices and default of a command's argument or option."""
    is_option = parameter.param_type_name == "option"
    name = format_names(parameter.opts if is_option else [parameter.metavar or parameter.name.upper()])
    if is_option and parameter.metavar:
        name = f"{name.removesuffix('`')} {parameter.metavar}`"
    text = re.sub(r"\s*\[default: (.*)\]", r" Default: \1.", parameter.help or "")
    if choices := list_choices(parameter.type_descriptor.annotation):
        text += f" One of {format_names(choices)}. Default: `{parameter.default}`."
    return f"{name}: {text}"


def render_commands() -> str:
    """Describe each command. A parameter that several commands share is described once, at the end."""
    commands = get_command(app).commands | {"yolo2rknn-ci": get_command(ci.app)}
    command_names = defaultdict(list)
    for name, command in commands.items():
        for parameter in command.params:
            command_names[describe_parameter(parameter)].append(name)
    lines = ["## Commands", ""]
    for name, command in commands.items():
        arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
        lines.append(f"- **`{' '.join([name, *arguments])}`**: {' '.join(command.help.split())}")
        lines += [f"  - {text}" for text, names in command_names.items() if names == [name]]
    lines += ["", "## Shared parameters", ""]
    lines += [f"- {text} ({format_names(names)})" for text, names in command_names.items() if len(names) > 1]
    return "\n".join(lines) + "\n"


def list_choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    nested = [annotation.__value__] if hasattr(annotation, "__value__") else get_args(annotation)
    return [choice for argument in nested for choice in list_choices(argument)]


def describe_field(field: FieldInfo) -> str:
    """Return a key's description, choices and default. The description explains a default of None."""
    text = field.description or ""
    if choices := list_choices(field.annotation):
        text += f" Values: {format_names(choices)}."
    if field.is_required():
        return f"{text} Required."
    default = list(field.default) if isinstance(field.default, tuple) else field.default
    return text if default in (None, [], {}) else f"{text} Default: `{str(default).lower()}`."


def describe_section(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the lines for the keys of `section`, then those of its subsections."""
    subsections = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            subsections[name] = field.annotation
        else:
            yield f"- `{prefix}{name}`: {describe_field(field)}\n"
    for name, subsection in subsections.items():
        yield f"\n## {prefix}{name}\n\n"
        yield from describe_section(subsection, f"{prefix}{name}.")


def render_pages() -> dict[Path, str]:
    """Return the current text of each page that has a generated section."""
    error_rows = ((f"`{code}`", code.description) for code in ErrorCode)
    sections = {
        DOCS_DIRECTORY / "commands.md": render_commands(),
        DOCS_DIRECTORY / "config.md": "".join(describe_section(Config)),
        DOCS_DIRECTORY / "troubleshooting.md": render_table(("Code", "Cause"), error_rows),
    }
    pages = {}
    for path, section in sections.items():
        before, after = GENERATED_SECTION.split(path.read_text(encoding="utf-8"))
        pages[path] = f"{before}\n{section}\n{after}"
    return pages


if __name__ == "__main__":
    for page_path, page_text in render_pages().items():
        page_path.write_text(page_text, encoding="utf-8")
