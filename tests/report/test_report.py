import base64
import io
import json
import re
import shutil
import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from PIL import Image
from scipy.spatial.distance import cdist
from small import ROWS, fitted, quietly, small

import jlpae
from jlpae._report import verdicts
from jlpae._report.page import distances
from jlpae._report.rows import Rows
from jlpae.plot._style import PALETTE

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
MARKUP = '</script><img src=x onerror="console.error(1)"><b>$title'
NAMES = [MARKUP, "=1+1", "CD4", "CD40", "cd8", "e", "f", "g"]
# Ties, zeros and both signs.
X = pd.DataFrame((ROWS - np.arange(8)).round(1), columns=NAMES)
COLUMNS = pd.DataFrame(
    {
        MARKUP: np.where(X["CD4"] > 0.2, "=left", MARKUP),
        "many": [f"class {i % 40}" for i in range(199)] + ["alone"],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(200), "D"),
        "trust": X["e"].where(X["e"] > 0),
        "note": '=a, "b"\nc',
    }
)
IS_LEFT = (COLUMNS[MARKUP] == "=left").to_numpy()


@pytest.fixture(scope="module")
def model():
    return quietly(small(reconstruction_bound=1e-4), X)


@pytest.fixture(scope="module")
def full(model):
    return model.report(X, COLUMNS, features=True, title=MARKUP)


@pytest.fixture(scope="module")
def plain(model):
    return model.report(X, COLUMNS)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-3d-apis"])


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report offline; afterwards, require that it logged no error and fetched nothing."""
    page = browser.new_page(offline=True, has_touch=True, viewport={"width": 1200, "height": 1400})
    page.set_default_timeout(60_000)
    problems, own = [], ("file:", "data:", "blob:")
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))

    def visit(report):
        report.save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield visit
    page.close()
    assert problems == []


def on_screen(page, z):
    """Where the rows belong: the map fills its canvas, but for margins of 5% and 12 pixels."""
    page.locator("#map").scroll_into_view_if_needed()
    box = page.locator("#map").bounding_box()
    size = np.array([box["width"], box["height"]])
    scale = ((size - 24) / (1.1 * np.ptp(z, axis=0))).min()
    return [box["x"], box["y"]] + size / 2 + (z - (z.min(0) + z.max(0)) / 2) * [scale, -scale]


def lasso(page, corners):
    if page.get_attribute("#lasso", "aria-pressed") == "false":
        page.click("#lasso")
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner)
    page.mouse.up()


def downloaded(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.path()


def assert_contrast(page, expected):
    cells = np.reshape(page.locator("#raised td").all_text_contents(), (-1, 4))
    assert cells[:, 0].tolist() == expected.index.tolist()
    np.testing.assert_allclose(cells[:, 1:].astype(float), expected, atol=6e-4)


def pixels_of(picture):
    return np.asarray(Image.open(picture).convert("RGB")) / 255


def data_of(report):
    def unpack(entry):
        if "packed" not in entry:
            return entry
        return np.frombuffer(zlib.decompress(base64.b64decode(entry["packed"])), entry["dtype"])

    text = re.search(r'type="application/json">(.*?)</script>', report.html)[1]
    return json.loads(text, object_hook=unpack)


def test_a_lasso_gives_pythons_contrast_and_a_download_of_its_rows(visit, model, full):
    page, z = visit(full), model.transform(X)
    places = on_screen(page, z)
    corners = np.add(places.mean(axis=0), [[-150, -120], [170, -60], [0, 0], [60, 190]]).round()
    lasso(page, corners)
    inside = Path(corners).contains_points(places)
    assert 10 < inside.sum() < 190
    assert_contrast(page, model.contrast(X, inside))

    table = pd.read_csv(downloaded(page, "#download"), index_col="row")
    assert table.index.tolist() == np.flatnonzero(inside).tolist()
    assert MARKUP in set(table[MARKUP])
    assert set(table["note"]) == set("'" + COLUMNS["note"])
    np.testing.assert_allclose(table[[f"{MARKUP}_2", "'=1+1", *NAMES[2:]]], X[inside])
    np.testing.assert_allclose(table[["z1", "z2"]], z[inside], atol=1e-6)
    np.testing.assert_allclose(table["trust"], COLUMNS["trust"][inside])
    np.testing.assert_allclose(table["trust_2"], jlpae.metrics.trust(X, z)[inside], atol=1e-6)

    box = page.locator("#map").bounding_box()
    lasso(page, np.add([box["x"], box["y"]], [[2, 2], [10, 2], [2, 10]]))
    assert page.inner_text("#selected") == "None of 200 rows selected."
    assert page.is_disabled("#download")
    assert page.is_hidden("#contrast")


def test_a_feature_is_found_by_its_name_and_text_stays_text(visit, model, full):
    page = visit(full)
    assert page.inner_text("h1") == MARKUP
    assert "every feature value" in page.inner_text("#holds")
    for typed, matches in [("cd4", ["CD4", "CD40"]), ("<img", [MARKUP]), ("=", ["=1+1", MARKUP])]:
        page.fill("#search", typed)
        assert page.locator("#matches button").all_text_contents() == matches
        page.press("#search", "Enter")
        assert matches[0] in page.inner_text("#meaning")
        assert (page.locator("b").count(), page.locator("img").count()) == (0, 2)
    x, y = on_screen(page, model.transform(X)).round().astype(int).T
    green = pixels_of(io.BytesIO(page.screenshot()))[y, x, 1]  # which rises along viridis
    assert np.corrcoef(green, X["=1+1"])[0, 1] > 0.9

    meanings = set()
    for index in range(n_choices := page.locator("#coloring option").count()):
        page.select_option("#coloring", index=index)
        meanings.add(page.inner_text("#meaning"))
    assert len(meanings) == n_choices == 10


def test_without_features_the_page_has_only_the_classes_top_features(visit, model, plain):
    page = visit(plain)
    assert "--features" in page.inner_text("#contrast-note")
    assert "CD4" in page.inner_text("#class-features")
    assert page.locator("#legend .count").all_inner_texts() == [
        str((~IS_LEFT).sum()),
        str(IS_LEFT.sum()),
    ]
    page.click("#legend button[title='=left']")
    assert_contrast(page, model.contrast(X, IS_LEFT))
    assert "CD4" not in pd.read_csv(downloaded(page, "#download"))
    data = data_of(plain)
    many = data["columns"][1]
    assert data["features"] is None
    assert many["top"][many["classes"].index("alone")] == []  # its means are its row


def test_rows_are_read_by_mouse_touch_and_keyboard(visit, model, plain):
    page = visit(plain)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    places, read = on_screen(page, model.transform(X)), page.locator("#tooltip dd").first
    page.touchscreen.tap(*places[(rightmost := places[:, 0].argmax())])
    box = page.locator("#tooltip").bounding_box()
    assert read.inner_text() == str(rightmost)
    assert 150 < box["width"] <= 390 - box["x"]

    page.focus("#legend button[title='=left']")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.title") == "=left"
    places = on_screen(page, model.transform(X))
    page.mouse.move(*places[cdist(places, places[IS_LEFT]).min(axis=1).argmax()])
    assert page.is_hidden("#tooltip")

    page.press("#map", "ArrowRight")
    first = int(read.inner_text())
    page.keyboard.press("ArrowRight")
    second = int(read.inner_text())
    assert IS_LEFT[[first, second]].all()
    assert places[second, 0] > places[first, 0]
    before = page.evaluate(picture := "document.getElementById('map').toDataURL()")
    page.keyboard.press("+")
    assert page.evaluate(picture) != before

    top = page.evaluate("scrollY")
    page.mouse.wheel(0, 200)
    page.wait_for_function(f"() => scrollY > {top}")


def test_the_legend_is_searched_saved_with_the_picture_and_right_after_back(visit, plain):
    page = visit(plain)
    page.select_option("#coloring", "many")
    page.fill("#filter", "class 3")
    assert page.locator("#legend button:visible").count() == 11
    picture = pixels_of(downloaded(page, "#picture"))[::3, ::3]
    legend = picture[:, round(page.locator("#map").bounding_box()["width"]) :]
    assert all((np.abs(legend - to_rgb(c)).max(axis=2) < 0.01).any() for c in PALETTE)
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-ready]")
    assert page.input_value("#coloring") in page.inner_text("#meaning")


def test_without_webgl_no_class_hides_another_and_a_wild_row_squashes_nothing(visit):
    x = np.tile(ROWS, (15, 1))
    x[0] *= 1e4
    page = visit(fitted().report(x, np.repeat(["first", "last"], 1500)))
    assert page.evaluate("document.createElement('canvas').getContext('webgl')") is None
    assert "drawn at the edge: 1." in page.inner_text("#map-note")
    pixels = pixels_of(io.BytesIO(page.locator("#map").screenshot()))
    first, last = ((np.abs(pixels - to_rgb(c)).max(axis=2) < 0.15).sum() for c in PALETTE[:2])
    assert min(first, last) > max(500, 0.6 * first, 0.6 * last)


def test_a_notebook_shows_the_3d_map_of_an_lllvm(visit, plain):
    with warnings.catch_warnings(action="ignore"):
        lllvm = jlpae.LLLVM(3, n_steps=3, solver="exact", learn_graph=False).fit(X[:60])
    page = visit(plain)
    page.goto("about:blank")
    page.set_content(lllvm.report(X[:60], COLUMNS[:60], features=True)._repr_html_())
    frame = page.frames[1]
    frame.wait_for_selector("body[data-ready]")
    assert "still improving" in frame.inner_text("#verdicts .bad >> nth=0")
    assert "3 dimensions" in frame.inner_text("#map-note")
    frame.click("#legend button[title='=left']")
    assert_contrast(frame, lllvm.contrast(X[:60], IS_LEFT[:60]))


def test_warnings_come_first_and_an_accuracy_stands_beside_guessing(visit, plain):
    lines = visit(plain).locator("#verdicts li")
    assert "constraint was not met" in lines.first.inner_text()
    assert lines.first.get_attribute("class") == "bad"
    [accuracy] = [line for line in lines.all_inner_texts() if f"accuracy of {MARKUP}" in line]
    assert f"commonest class gets {max(IS_LEFT.mean(), 1 - IS_LEFT.mean()):.1%}" in accuracy
    labels = pd.Series(["a"] * 9 + ["b"], name="income")
    assert not verdicts.of_accuracy({"accuracy": 0.9, "accuracy_in_data": 0.99}, labels)[0]


def test_a_column_that_has_taken_over_is_named(model):
    assert verdicts.of_columns(Rows(model, X)) == []
    [(is_good, text)] = verdicts.of_columns(Rows(model, X.assign(e=np.arange(200))))
    assert not is_good
    assert text.startswith("Column e holds 100% of the variance")


def test_a_page_keeps_to_its_size_by_showing_fewer_rows(model, monkeypatch):
    monkeypatch.setattr("jlpae._report.points._MOST_BYTES", 10_000)
    data = data_of(model.report(X, COLUMNS, features=True))
    shown = data["ids"]["values"].astype(int)
    assert 10 < len(shown) < data["totalRows"] == 200
    np.testing.assert_allclose(data["axes"][0]["values"], model.transform(X)[shown, 0], atol=1e-6)
    assert data["features"]["values"].sum() == pytest.approx(X.iloc[shown].sum().sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": COLUMNS[:5]}, "columns has 5 rows, but X has 200"),
        ({"columns": "absent"}, "A name in columns must be one of"),
        ({"columns": COLUMNS, "label": "absent"}, "label must be one of"),
        ({"features": ["CD4"]}, "features must be one of"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.report(X, **options)


def test_the_distance_plot_shows_neighbours_and_all_pairs():
    x = ROWS[:50]
    near, every = (a.collections[0].get_offsets() for a in distances(Rows(fitted(), x)).axes)
    np.testing.assert_allclose(np.sort(near[:, 0]), np.sort(np.sort(cdist(x, x))[:, 1:10], None))
    z = fitted().transform(x)
    pairs = np.column_stack([cdist(a, a)[np.triu_indices(50, 1)] for a in (x, z)])
    np.testing.assert_allclose(every[every[:, 0].argsort()], pairs[pairs[:, 0].argsort()], 1e-5)


def test_a_lasso_is_contrasted_within_batches(visit):
    table = X.assign(run=np.arange(200) % 2, CD4=X["CD4"] + np.arange(200) % 2)
    model = quietly(small(), table, batch="run")
    page = visit(model.report(table, features=True))
    places = on_screen(page, model.transform(table))
    corners = np.add(places.mean(axis=0), [[-150, -120], [170, -60], [60, 190]]).round()
    lasso(page, corners)
    assert_contrast(page, model.contrast(table, Path(corners).contains_points(places)))
