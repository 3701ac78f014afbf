"""The manual's commands run, its links resolve, and its reference matches the code."""

import re
import runpy
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from converter.cli import app
from converter.config import load_config
from converter.schemas.manifest import Manifest
from tests.projects import ROOT

PAGES = [ROOT / "README.md", ROOT / "calibration/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
def test_commands_and_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo = load_config(ROOT / "configs/demo.yaml")
    shutil.copy(demo.model, "detector.keras")
    shutil.copytree(demo.calibration.images, "photos")
    (tmp_path / "anchors.txt").write_text(",  ".join(f"{w:.0f},{h:.0f}" for w, h in demo.anchors))
    (tmp_path / "classes.txt").write_text("\n".join(demo.classes))
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = dict.fromkeys(
        tuple(shlex.split(line, comments=True)) for line in lines if line.startswith("yolo2rknn ")
    )
    assert len(commands) >= 8
    for _, *arguments in commands:
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, (arguments, result.output)
    assert load_config("detector.yaml").masks == demo.masks
    names = {}
    for block in (block for page in PAGES for block in blocks(page, "python")):
        exec(block, names)
    assert names["report"].passed


def test_example_config_loads(tmp_path):
    (tmp_path / "config.yaml").write_text(blocks(ROOT / "docs/config.md", "yaml")[0])
    assert load_config(tmp_path / "config.yaml").verify.labels == tmp_path / "val.json"


def test_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts/generate_reference.py"))["render_pages"]()
    assert len(pages) == 3
    for path, expected in pages.items():
        assert path.read_text() == expected, "Run scripts/generate_reference.py."


def test_manifest_section_names_exactly_the_manifest_fields():
    section = (ROOT / "docs/outputs.md").read_text().split("## manifest.json")[1].split("\n## ")[0]
    documented_names = set(re.findall(r"`(\w+)`", section))
    schema = Manifest.model_json_schema()
    nested_names = {name for model in schema["$defs"].values() for name in model.get("properties", ())}
    assert set(schema["properties"]) - documented_names == set()
    assert documented_names - set(schema["properties"]) - nested_names == set()


def test_pages_named_in_the_source_exist():
    sources = [*ROOT.glob("converter/**/*.py"), *ROOT.glob("configs/*.yaml"), ROOT / "Dockerfile"]
    page_names = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert "docs/config.md" in page_names
    assert [name for name in page_names if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for file, section in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if section:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert section in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
