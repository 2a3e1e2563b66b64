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
