import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from downslope.cli import main
from downslope.report.charts import Series, chart

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
OFFLINE = ["--disable-background-networking", "--disable-component-update"]
MARKUP = "<script>document.title='ran'</script><b>{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS + OFFLINE)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(browser, name):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := Path(name).resolve().as_uri())
    assert [found for found in requests if not found.startswith("data:")] == [url]
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("classes", [0, 2, 40])
def test_table_report(browser, classes):
    x, noise, error = np.random.default_rng(0).normal(size=(3, 600))
    y = x + error / 3
    if classes:
        y = [f"{k}등급{MARKUP}" for k in pd.qcut(y, classes, labels=False)]
    pd.DataFrame({"noise": noise, MARKUP: x, "기온": y}).to_csv("t.csv", index=False)
    line = "train t.csv --target 기온 --epochs 20 --layers 16 --networks 1 --report r.html"
    assert main(line.split()) == 0
    page = opened(browser, "r.html")
    assert page.locator("script, b").count() == 0
    assert page.locator(".bars th").all_inner_texts() == [MARKUP, "noise"]
    assert page.locator("pre").inner_text() == "downslope " + line.replace("기온", "'기온'")
    if classes:
        assert sum(int(n or 0) for n in page.locator(".confusion td").all_inner_texts()) == 120
    else:
        assert page.locator("svg text", has_text="actual 기온").bounding_box()["width"] > 30


def test_demo(browser):
    assert main(["demo", "--epochs", "2"]) == 0
    assert Path("downslope-demo.png").read_bytes().startswith(b"\x89PNG")
    page = opened(browser, "downslope-demo.html")
    assert set(page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)")) == {8}


@pytest.mark.parametrize("y", [[], [0], [5, 5], [1e-9, 1e3], [-1e30, 1e30], [1e9, 1e9 + 1]])
def test_any_range_gets_distinct_ticks(y):
    series = [Series("line", np.arange(len(y)), np.array(y, float))]
    texts = [text for _, text in chart("", "", "", series, may_be_log=True)["y_ticks"]]
    assert 2 <= len(set(texts)) == len(texts) <= 7


def report_of(browser, frame):
    frame.to_csv("t.csv", index=False)
    line = "train t.csv --target y --epochs 15 --layers 16 --networks 1 --report r.html"
    assert main(line.split()) == 0
    page = opened(browser, "r.html")
    headings = page.locator("h2").all_inner_texts()
    assert headings.index("What to expect") < headings.index("Training")
    return page, [text.split("\n")[0] for text in page.locator("figcaption").all_inner_texts()]


def test_a_rare_class_gets_thresholds_gains_and_directions(browser):
    rng = np.random.default_rng(0)
    up, down = rng.normal(size=(2, 6000))
    y = np.where(rng.random(6000) < 1 / (1 + np.exp(4.5 - up + down)), "fraud", "ok")
    page, figures = report_of(browser, pd.DataFrame({"up": up, "down": down, "y": y}))
    assert [text.split()[0] for text in figures[:3]] == ["Precision", "Gains", "Calibration"]
    assert "ranks" in page.locator(".verdict").first.inner_text()
    assert page.locator(".thresholds .best").count() == 1
    assert sorted(page.locator(".effects figcaption").all_inner_texts()) == [
        "down\nHigher values push it down.",
        "up\nHigher values push it up.",
    ]


def test_a_wide_table_gets_its_columns_by_name(browser):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 130))).add_prefix("c")
    page, _ = report_of(browser, X.assign(id=range(2000), y=3 * X.c77 - 2 * X.c4).iloc[:, ::-1])
    assert page.locator(".bars th").all_inner_texts()[:2] == ["c77", "c4"]
    assert page.get_by_text("110 more matter less").count() == 1
    assert page.locator(".effects figcaption").all_inner_texts()[:2] == [
        "c77\nHigher values push it up.",
        "c4\nHigher values push it down.",
    ]


def test_dated_rows_are_drawn_over_time(browser):
    days, walk = pd.date_range("2020", periods=900), np.random.default_rng(0).normal(size=900)
    page, figures = report_of(browser, pd.DataFrame({"day": days, "y": walk.cumsum()}))
    assert figures[0].startswith("Over time")
    assert "latest rows by 'day'" in page.locator(".split").inner_text()
    assert "2022-03" in page.locator("svg").first.text_content()
    assert page.locator(".intervals td:first-child").all_inner_texts() == ["80%", "95%"]
