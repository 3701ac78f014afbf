import shutil

import numpy as np
import pytest
from PIL import Image

from converter.dataset.images import ImageFile
from converter.runtime.detections import Detections
from converter.schemas.npu import Npu, NpuLayer
from converter.schemas.quantization_error import LayerError
from tests.reporting.names import ESCAPED_NAME
from tests.verification.scenes import (
    create_boxes,
    create_detector,
    create_inputs,
    create_labels,
    generate_rows,
)


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("no Chromium with chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def ask(browser, odd):
    """Open the page, and evaluate JavaScript in it, where `all` lists what a selector finds."""
    browser.get((odd[1] / "report.html").as_uri())
    return lambda code: browser.execute_script(
        f"const all = s => [...document.querySelectorAll(s)]; return {code}"
    )


def test_the_page_is_whole_without_a_network(browser, ask):
    assert browser.get_log("browser") == []
    assert ask("performance.getEntriesByType('resource').length") == 0
    assert ask("document.body.innerText").startswith("FAILED")
    sections = ["gate", "classes", "sizes", "curves", "diagnosis", "errors", "npu", "photos"]
    assert ask("all('section').map(e => e.id)") == sections
    assert ask("all('svg').every(e => e.getBBox().width > 0 && e.getBBox().height > 0)")
    load = "async e => { const i = new Image(); i.src = e.href.baseVal; await i.decode(); return i.width }"
    assert ask(f"Promise.all(all('image').map({load}))") == [400] * 8


def test_the_marks_are_those_counted(ask, odd):
    worst = odd[0].disagreements

    def count_marks(side, kind):
        selector = f"figure:{side}-child .{kind}:not(.absent)"
        return ask(f"all('.photo').map(e => e.querySelectorAll('{selector}').length)")

    assert count_marks("first", "lost") == [image.lost for image in worst]
    assert count_marks("last", "new") == [image.new for image in worst]
    assert count_marks("first", "moved") == [image.moved for image in worst]


def test_names_stay_text(ask):
    assert ask("all('script, i:not(.legend i)').length") == 0
    assert ask("document.title") == f"FAILED: {ESCAPED_NAME} for rv1126b"
    assert {ESCAPED_NAME, "行人"} <= set(ask("all('#classes td').map(e => e.textContent)"))
    assert '<i>"&\\xff.jpg' in ask("all('h3')[0].textContent")


@pytest.mark.parametrize("width", [500, 1400])
def test_the_page_does_not_scroll_sideways(browser, ask, width):
    browser.set_window_size(width, 900)
    assert ask("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_the_page_stays_under_5_mb(tmp_path, written):
    random = np.random.default_rng(0)
    Image.fromarray(random.integers(2, size=(800, 800, 3), dtype=np.uint8) * 255).save(tmp_path / "noise.bmp")
    rows = [generate_rows(random, 150, 400) for _ in range(20)]
    detections = [Detections.from_rows(np.insert(boxes.astype(float), 4, 0.9, axis=1)) for boxes in rows]
    names = [f"{'&' * 300}{n}" for n in range(3000)]
    layers = [NpuLayer(name=name, op="Conv", dtype="INT8", device="NPU", cycles=9) for name in names]
    evidence = create_inputs(
        detections[:10],
        detections[10:],
        detector=create_detector(names),
        photos=[ImageFile(tmp_path / "noise.bmp", name) for name in names[:10]],
        layer_errors=[LayerError(name=name, op="Conv", snr_db=9, share=0.1) for name in names],
        npu=Npu(cycles=9, float_layers=0, cpu_layers=0, layers=layers),
    )
    report = written(evidence, create_labels(evidence, [*map(create_boxes, rows[:9]), None]))
    assert len(report.disagreements) == 8
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    assert (tmp_path / "report.md").stat().st_size < 1_000_000  # The limit of a job summary on GitHub.
