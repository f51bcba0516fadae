"""The HTML report, in a real browser."""

import os
import shutil

import numpy as np
import polars as pl
import pytest
import reference
from playwright.sync_api import sync_playwright

import nearkin

MARKUP = '</script><img src="http://127.0.0.1:9/x" onerror="console.error(1)">'
X_COLUMN = 'a.b["c"]\\'  # Vega-Lite's field syntax
Y_COLUMN = "<i>it's</i>"
ROW_COUNT = 60
VIEWPORT_WIDTH = 375  # a phone's


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium")
    if executable_path is None and not os.environ.get("NEARKIN_NEEDS_BROWSER"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        offline_arguments = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=executable_path, args=offline_arguments)


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a report. A console message, script error or network request fails the test."""
    page = browser.new_page(viewport={"width": VIEWPORT_WIDTH, "height": 800})
    errors = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:")):
            errors.append(request.url)

    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", record_network_request)

    def open_path(path):
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT_WIDTH
        return page

    yield open_path
    assert errors == []


def make_markup_table(rng):
    """Return a table with markup in its column names and cells, and its rows' labels."""
    data, labels = reference.make_blobs(ROW_COUNT, 2, 3, rng, spread=3)
    names = [f"{MARKUP}{index}" for index in range(ROW_COUNT)]
    return pl.DataFrame({"name": names, X_COLUMN: data[:, 0], Y_COLUMN: data[:, 1]}), labels


def test_cluster_report_is_interactive_and_escapes_markup(open_page, tmp_path, rng):
    table, _ = make_markup_table(rng)
    nearkin.cluster(table, [3, 4], outliers=0.05).report(tmp_path / "page.html", name=MARKUP)
    page = open_page(tmp_path / "page.html")
    assert page.inner_text("h1") == f"Clusters in {MARKUP}"
    assert {X_COLUMN, Y_COLUMN, "outlier"} <= set(page.locator("#after text").all_text_contents())

    initial_svg = page.inner_html("#steps svg")
    page.locator("#steps input").fill("2")
    page.wait_for_function("svg => document.querySelector('#steps svg').innerHTML != svg", arg=initial_svg)

    points = page.locator("#before .mark-symbol path")
    assert points.count() == ROW_COUNT
    points.last.hover(force=True)
    assert f"name: {MARKUP[:40]}" in page.inner_text("#vg-tooltip-element")
    assert page.locator("img, i").count() == 0
    assert page.locator("h2").last.inner_text() == "What was assumed"


@pytest.mark.parametrize("function_name", ["classify", "regress", "neighbors"])
def test_report_of_a_loaded_model_draws_every_row(function_name, open_page, tmp_path, rng):
    table, labels = make_markup_table(rng)
    if function_name == "classify":
        classes = np.array([MARKUP, "constructor", "a\"'\\"])[labels]
        model = nearkin.classify(table.with_columns(pl.Series(MARKUP, classes)), MARKUP)
    elif function_name == "regress":
        model = nearkin.regress(table.with_columns(pl.Series(MARKUP, labels)), MARKUP)
    else:
        model = nearkin.neighbors(table)
    model.save(tmp_path / "model")
    nearkin.load(tmp_path / "model").report(tmp_path / "page.html")
    assert open_page(tmp_path / "page.html").locator("#rows .role-mark.mark-symbol path").count() == ROW_COUNT
