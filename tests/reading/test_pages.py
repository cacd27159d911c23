"""The pages that `stats --html` and `history --html` write, in Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from safetensors.numpy import save_file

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
    file = tmp_path / "page.html"
    page.on("request", lambda it: it.url == file.as_uri() or complaints.append(it.url))

    def visit(checkpoint, command="stats", status=0):
        splashdown(command, checkpoint, "--html", file, status=status)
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


RED_CELLS = """() => {
    const canvas = document.querySelector("canvas"), cells = [];
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    for (let at = 0; at < data.length / 4; at++)
        if (data[4 * at] > 200 && data[4 * at + 1] < 60)
            cells.push([at % canvas.width, Math.floor(at / canvas.width)]);
    return cells;
}"""


def test_a_history_shows_where_it_went_wrong_and_names_stay_text(visit, tmp_path):
    run = tmp_path / "<b>run"
    for step in range(6):
        (run / str(step)).mkdir(parents=True)
        tree = {name: np.float32([100 + step]) for name in MARKUP}
        tree |= {"frozen": np.ones(1), "w": np.float32([[10, 11, 12, 13, 90, np.nan][step]])}
        save_file(tree, run / str(step) / "model.safetensors")
    page = visit(run, "history", status=1)
    assert page.locator("#findings li").all_text_contents() == [
        "First NaN or Inf at step 5 in 1 leaf:w",
        "First jump at step 4 in 1 leaf:w",
        "No change ever in 1 leaf:frozen",
    ]
    shown = page.locator("#names div").all_text_contents()
    assert sorted(shown) == sorted([*MARKUP, "frozen", "w"])
    assert page.evaluate(RED_CELLS) == [[5, shown.index("w")]]
    assert page.text_content("h2") == "w"
    assert page.locator("figure:first-child circle").all_text_contents() == [
        "a jump at step 4",
        "NaN or Inf at step 5",
    ]

    page.locator("canvas").click(position={"x": 2, "y": 2})
    assert page.text_content("#pointed").startswith(f"step 0, {shown[0]}: change -, norm 100")
    page.keyboard.press("ArrowDown")
    assert page.text_content("h2") == shown[1]
    page.select_option("#measure", "norm")
    page.fill("#filter", "no such leaf")
    assert page.text_content("#summary") == "0 of 6 leaves, 6 steps"
    assert page.evaluate("window.ran") is None
    assert page.locator("img, b").count() == 0


def test_one_bad_cell_shows_among_5000_leaves_and_200_steps(visit, fixtures, tmp_path):
    page = visit(fixtures / "orbax/manager", "history")
    # The data is made here, as a debug build would take minutes to measure a million leaves.
    text = page.text_content("#data")
    data, values = json.loads(text), np.random.default_rng(0).random(5000).round(4).tolist()
    column = data["steps"][0] | {"norm": values, "max_abs": values, "change": values}
    data["steps"] = [column | {"step": str(step)} for step in range(200)]
    data["steps"][150]["not_finite"] = [[2503, 1]]
    data["names"] = [f"layer_{row}" for row in range(5000)]
    file = tmp_path / "page.html"
    file.write_text(file.read_text().replace(text, json.dumps(data)))
    page.reload()

    assert page.evaluate(RED_CELLS) == [[150, 240]]
    assert page.locator("*").count() < 500
    box = page.locator("canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 150.5 / 200, int(box["y"] + 240.99))
    assert page.text_content("h2") == "layer_2503"
