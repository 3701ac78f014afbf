"""The gate as JUnit XML: one test case for each check, skipped where it was skipped."""

from xml.etree import ElementTree

from converter.backends.registry import ENGINES
from converter.common.text import escape_unprintable
from converter.reporting import formatting
from converter.reporting.headlines import format_headlines
from converter.schemas.report import Report


def render_junit(report: Report) -> str:
    def add_element(
        parent: ElementTree.Element, tag: str, *lines: str, **attributes: object
    ) -> ElementTree.Element:
        element = ElementTree.SubElement(
            parent, tag, {k: escape_unprintable(str(v)) for k, v in attributes.items()}
        )
        element.text = "\n".join(map(escape_unprintable, lines))
        return element

    name = f"{report.name}.{report.target}" + (".estimate" if ENGINES[report.engine].is_estimate else "")
    skipped = sum(check.passed is None for check in report.checks) + len(report.not_judged)
    counts = {
        "tests": str(len(report.checks) + len(report.not_judged)),
        "failures": str(sum(check.failed for check in report.checks)),
        "skipped": str(skipped),
    }
    root = ElementTree.Element("testsuites", counts, name="yolo2rknn")
    suite = add_element(root, "testsuite", name=name, errors=0, **counts)
    for check in report.checks:
        case = add_element(suite, "testcase", classname=name, name=check.name)
        if check.failed:
            add_element(case, "failure", check.failure, check.advice or "", message=check.failure)
        elif check.passed is None:
            add_element(case, "skipped", message=check.advice)
        add_element(case, "system-out", f"{check.title}: {check.formatted_value} ({check.formatted_limit})")
    for gap in report.not_judged:
        add_element(
            add_element(suite, "testcase", classname=name, name=gap.name), "skipped", message=gap.sentence
        )
    lines = *formatting.format_identity(report), *report.warnings, *format_headlines(report), *report.notes
    add_element(suite, "system-out", formatting.format_setting(report), *lines)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
