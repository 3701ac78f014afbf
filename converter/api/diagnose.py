"""The `diagnose` command."""

from pathlib import Path

from converter.pipeline.context import ConfigLike, open_build_context
from converter.pipeline.convert import ensure_converted
from converter.pipeline.diagnose import collect_diagnosis_inputs, ensure_findings
from converter.schemas.finding import Finding


def diagnose(config: ConfigLike, out: Path | str | None = None) -> list[Finding]:
    """Test the config against the float model. A finding that `fails` is a mistake."""
    with open_build_context(config, out) as context:
        labels = context.labels  # Missing images and labels are reported before the conversion.
        inputs = collect_diagnosis_inputs(context.config, ensure_converted(context), labels)
        return ensure_findings(context.runner, inputs)
