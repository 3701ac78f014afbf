"""Converting the fixes of findings into config lines that work when pasted."""

from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

from converter.common.errors import InputError
from converter.config import Config
from converter.config.load import expand_dotted_keys
from converter.config.yaml_values import format_yaml_value
from converter.frontends.describe import describe_detector
from converter.schemas.conversion import ModelFacts
from converter.schemas.finding import Finding

_SECTIONS = ("input", "postprocess")


def complete_fixes(findings: Sequence[Finding], config: Config, facts: ModelFacts) -> list[Finding]:
    """Return the findings with each fix as whole lines that replace the config's keys of the same name.

    The line of a section repeats the config's other values and includes every other fix in that section,
    so lines can be pasted in any order. A fix that the model file contradicts is removed.
    """
    settings = config.model_dump(exclude_unset=True, exclude_none=True, warnings=False)
    results = list(findings)
    for index, finding in enumerate(findings):
        if finding.fix is None or finding.overruled:
            continue
        changes = _merge_sections(settings, finding.fix)
        try:
            describe_detector(Config.model_validate(expand_dotted_keys(settings | changes)), facts)
        except InputError:
            evidence = f"{finding.evidence} The config cannot change that: the model file determines it."
            results[index] = finding.model_copy(update={"fix": None, "evidence": evidence})
        else:
            settings |= changes
    for index, finding in enumerate(results):
        if finding.fix is not None:
            changes = _merge_sections(settings, finding.fix)
            fix = "\n".join(f"{key}: {format_yaml_value(value)}" for key, value in changes.items())
            results[index] = finding.model_copy(update={"fix": fix})
    return results


def _merge_sections(settings: dict[str, Any], fix: str) -> dict[str, Any]:
    """Return the top-level keys that `fix` sets, with each section completed from `settings`."""
    changes = YAML(typ="safe", pure=True).load(fix)
    return {
        key: settings.get(key, {}) | value if key in _SECTIONS else value for key, value in changes.items()
    }
