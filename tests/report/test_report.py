import io
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from PIL import Image
from scipy.spatial.distance import cdist

from jlpae._files.table import located
from jlpae._report import Distances, Quality, Report, write_report
from jlpae._report.figures import distance_figure
from jlpae.plot._style import PALETTE

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
MARKUP = '</script><img src=x onerror="console.error(1)"><b>$title'


def example(n):
    """Two blobs, left and right, and a last row alone between them."""
    rng = np.random.default_rng(0)
    side = np.arange(n) % 2
    z = rng.uniform(-1, 1, size=(n, 2)) + np.column_stack([8 * side - 4, np.zeros(n)])
    z[-1] = 0
    carried = {
        "id": [*(f"r{i}" for i in range(n - 1)), MARKUP],
        MARKUP: np.where(side, "right", MARKUP),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(side, "D"),
        "weight": np.where(side, z[:, 1], np.nan),
    }
    distances = cdist(z[:20], z[:50])
    return Report(
        title=MARKUP,
        facts={MARKUP: MARKUP},
        verdicts=[(False, f"Not met. {MARKUP}")],
        z=z,
        carried=located(pd.DataFrame(carried), "t.csv"),
        label=MARKUP,
        stretch=np.where(side, 2, np.nan),
        false_neighbors=rng.uniform(size=n),
        scores=z[:, 0],
        map_note=MARKUP,
        quality=Quality(
            MARKUP,
            {"recall": 0.9, "reconstruction": 0.3},
            {"recall": 0.5, "reconstruction": 0.2},
        ),
        distances=Distances(distances, 2 * distances),
        history={"step": np.arange(3), "reconstruction": np.array([1, 0.5, 0.3])},
        constraints={"reconstruction": SimpleNamespace(bound=0.1)},
    )


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report offline; afterwards, require that it logged no error and fetched nothing."""
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 900})
    page.set_default_timeout(60_000)
    problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))

    def visit(report):
        write_report(tmp_path / "report.html", report)
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield visit
    page.close()
    assert problems == []


def test_a_report_can_be_explored_and_keeps_text_as_text(visit):
    page = visit(example(201))
    assert page.locator("#map .point").count() == 201
    assert page.inner_text("h1") == MARKUP
    assert page.locator("#legend button").all_text_contents() == [MARKUP, "right"]
    assert page.locator("#quality .best").all_inner_texts() == ["0.900", "0.200"]

    box = page.locator("#map .trace").first.locator(".point").last.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.wait_for_selector("#tooltip dd")
    assert page.locator("#tooltip dd").all_text_contents()[:2] == ["201", MARKUP]
    assert (page.locator("b").count(), page.locator("img").count()) == (0, 2)

    span = "document.getElementById('map').layout.xaxis.range.reduce((a, b) => b - a)"
    before = page.evaluate(span)
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"{span} < {0.99 * before}")

    choices = page.locator("#coloring option").all_text_contents()
    assert choices[1:5] == ["id", MARKUP, "day", "weight"]
    assert choices[5:] == ["distortion: stretch", "distortion: false neighbours", "novelty"]
    for index in range(len(choices)):
        page.select_option("#coloring", index=index)
        assert page.locator("#map .point").count() == 201
    assert page.locator("#legend span").all_inner_texts() == ["novel", "typical"]


def test_many_points_are_drawn_where_they_belong(visit):
    picture = Image.open(io.BytesIO(visit(example(8001)).locator("#map").screenshot()))
    pixels = np.asarray(picture.convert("RGB")) / 255
    for color, centre in zip(PALETTE, [0.2, 0.85], strict=False):
        columns = np.nonzero(np.abs(pixels - to_rgb(color)).max(axis=2) < 0.15)[1]
        assert len(columns) > 3000
        assert columns.mean() / picture.width == pytest.approx(centre, abs=0.08)


def test_the_distance_plot_shows_neighbours_and_all_pairs():
    distances = example(50).distances
    near, every = (ax.collections[0].get_offsets() for ax in distance_figure(distances).axes)
    nearest = np.sort(distances.in_data, axis=1)[:, 1:10]
    np.testing.assert_allclose(np.sort(near[:, 0]), np.sort(nearest.ravel()))
    assert len(every) == 20 * 19 / 2 + 20 * 30
    np.testing.assert_allclose(every[:, 1], 2 * every[:, 0])
