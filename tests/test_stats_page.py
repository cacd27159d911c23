"""The page that `stats --html` writes, in Chromium."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

MARKUP = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    "<!--<script>",
    "/*DATA*/ &amp; $& __proto__",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def visit(browser, splashdown, tmp_path):
    """Opens the page of a checkpoint. It must then run without an error and fetch nothing."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    file = tmp_path / "stats.html"
    page.on("request", lambda it: it.url == file.as_uri() or complaints.append(it.url))

    def visit(checkpoint):
        splashdown("stats", checkpoint, "--html", file)
        page.goto(file.as_uri())
        return page

    yield visit
    page.close()
    assert not complaints


def names(page):
    return page.locator("tbody td:first-child").all_text_contents()


def test_the_map_the_histograms_and_the_filter(visit, fixtures):
    page = visit(fixtures / "orbax/tiny")
    assert len(names(page)) == page.locator("tbody svg path[d^=M]").count() == 9

    page.locator("#map button[title^=params]").click()
    areas = {
        tile.get_attribute("title").split("\n")[0]: box["width"] * box["height"]
        for tile in page.locator("#map button").all()
        if (box := tile.bounding_box())
    }
    assert areas["embed"] / areas["head"] == pytest.approx(8192 / 1960, rel=0.02)
    assert len(names(page)) == 7

    page.fill("#filter", "BIAS")
    assert names(page) == ["params.head.bias", "params.layers.0.bias", "params.layers.1.bias"]
    cells = page.locator("tbody tr:first-child td").all_text_contents()
    assert cells[1:7] == ["float32 [10]", "40 B", "0", "9", "4.5", "2.872"]


def test_names_stay_text(visit, tmp_path):
    np.savez(tmp_path / "<b>x.npz", **{name: [1.0, np.nan] for name in MARKUP})
    page = visit(tmp_path / "<b>x.npz")
    assert sorted(names(page)) == sorted(MARKUP)
    assert "4 with NaN or Inf" in page.text_content("#summary")
    page.locator("#map button").first.click()
    assert page.evaluate("window.ran") is None
    assert page.locator("img, b").count() == 0


def test_a_long_list_comes_in_parts_and_odd_arrays_show(visit, tmp_path):
    odd = {"empty": [], "nan": [np.nan], "huge": [-1e308, 1e308]}
    np.savez(tmp_path / "x.npz", **odd, **{f"w{index}": [index] for index in range(500)})
    page = visit(tmp_path / "x.npz")
    assert len(names(page)) == 200
    page.click("#more")
    assert len(names(page)) == 503
