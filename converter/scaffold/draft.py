"""A config as `init` writes it: values, each with a comment that gives its origin."""

import io
import textwrap
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from converter.config.yaml_values import format_yaml_value

_COMMENT_WIDTH = 100


@dataclass(frozen=True)
class DraftEntry:
    value: Any
    """None omits the key. Its comment then precedes its section."""
    comment: str = ""
    likely_value: Any = None
    """Suggested in the comment of a value that is FILL_IN."""


Draft = dict[str, DraftEntry]
"""Entries by dotted key."""


def render_draft(heading: list[str], draft: Draft) -> str:
    document = CommentedMap()
    document.yaml_set_start_comment("\n".join(filter(None, map(_wrap_comment, heading))) + "\n\n")
    for dotted_key, entry in draft.items():
        section, _, key = dotted_key.rpartition(".")
        comment = _wrap_comment(entry.comment)
        if entry.likely_value is not None:
            comment += f"\nLikely: {format_yaml_value(entry.likely_value)}"
        if entry.value is not None:
            if section and document.get(section) is None:
                document[section] = CommentedMap()
            mapping = document[section] if section else document
            mapping[key] = _to_yaml_node(entry.value)
            mapping.yaml_set_comment_before_after_key(key, comment or None, indent=2 if section else 0)
        elif comment:
            document.setdefault(section, None)
            document.yaml_set_comment_before_after_key(section, comment)
    yaml, stream = YAML(), io.StringIO()
    yaml.width = 2**30  # A value stays on one line, which the fix of a finding can replace.
    yaml.dump(document, stream)
    return stream.getvalue()


def _to_yaml_node(value: Any) -> Any:
    """Use flow style, six significant digits, and quotes on any text that YAML 1.1 or 1.2 might misread."""
    match value:
        case list() | tuple():
            node: Any = CommentedSeq(map(_to_yaml_node, value))
        case dict():
            node = CommentedMap({_to_yaml_node(key): _to_yaml_node(item) for key, item in value.items()})
        case float():
            return int(value) if value.is_integer() else float(f"{value:.6g}")
        case _:
            return (
                DoubleQuotedScalarString(value)
                if isinstance(value, str) and format_yaml_value(value) != value
                else value
            )
    node.fa.set_flow_style()
    return node


def _wrap_comment(text: str) -> str:
    return textwrap.fill("".join(c if c.isprintable() else " " for c in text), _COMMENT_WIDTH)
