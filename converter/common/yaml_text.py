"""Parsing user-written YAML: a config or a dataset's data.yaml."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.urls import redact_urls

MAX_DEPTH = 16
_SYNTAX_REMEDY = "Write `key: value`, indent with spaces, and single-quote text with a colon or backslash."


class _StringScalarConstructor(SafeConstructor):
    """Loads numbers, dates and booleans as strings, since only the schema knows whether 007 is a name."""


for _tag in ("int", "float", "bool", "timestamp", "value"):
    _StringScalarConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_scalar)


def parse_yaml(text: str, path: Path, file_role: str) -> Any:
    """Return dicts, lists and None, with every other scalar as a string. Errors name `file_role`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _StringScalarConstructor
    yaml.max_depth = MAX_DEPTH
    remedy = f"Check that this is the {file_role}."
    # YAML rejects a trailing tab, and the no-break spaces in text copied from a web page.
    text = re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text)
    text = re.sub(r"(?m)(^|(?<=[:,-]))[ \xa0]+", lambda match: " " * len(match[0]), text)
    try:
        return yaml.load(text)
    except MaxDepthExceededError:
        cause = t"{path} nests deeper than {MAX_DEPTH} levels."
        raise InputError(cause, remedy, ErrorCode.LIMIT_EXCEEDED) from None
    except (YAMLError, ValueError, TypeError) as error:
        location, problem = str(path), str(error)
        if isinstance(error, MarkedYAMLError):
            # A key without its colon is detected only at the next token, which may be on a later line.
            mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
            location += f", line {mark.line + 1}" if mark else ""
            problem = str(error.problem).partition(" with value")[0]  # A value may be a secret.
            remedy = "Remove one of the two keys." if isinstance(error, DuplicateKeyError) else _SYNTAX_REMEDY
        problem = redact_urls(problem)[:200]
        cause = t"{location} is not valid YAML: {problem}."
        raise InputError(cause, remedy, ErrorCode.CONFIG_SYNTAX) from None
