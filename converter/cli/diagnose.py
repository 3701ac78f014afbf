import typer  # noqa: TID251

import converter
from converter.cli import options
from converter.cli.console import handle_errors, print_json, print_lines


def diagnose(config: options.Config, out: options.Out = None, as_json: options.Json = False) -> None:
    """Find config mistakes that the float and 8-bit models share."""
    from converter.reporting.formatting import PASTE_INSTRUCTION

    with handle_errors(as_json):
        findings = converter.diagnose(config, out)
    passed = not any(finding.fails for finding in findings)
    if as_json:
        print_json({"passed": passed, "findings": findings})
    else:
        for finding in findings:
            verdict = "overruled" if finding.overruled and finding.verdict == "wrong" else finding.verdict
            print_lines(f"{finding.name:<15}  {verdict:<9}  {finding.evidence}")
        if lines := [
            line for finding in findings if finding.fails for line in (finding.fix or "").splitlines()
        ]:
            print_lines(PASTE_INSTRUCTION, *lines)
    if not passed:
        raise typer.Exit(1)
