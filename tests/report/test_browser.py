"""Layout and behaviour of the HTML report in Chromium."""

import io
import re
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from matplotlib.image import imread

import cfbench
from cfbench.metrics.registry import METRICS
from cfbench.testing import make_example_ratings
from tests.report.helpers import MARKUP_LABELS

# Rendered font sizes in pixels, of the HTML text and of the text in SVG images.
GET_FONT_SIZES = """() => {
  const getFontSize = (element) => parseFloat(getComputedStyle(element).fontSize);
  const hasText = (parent) => [...parent.childNodes].some((n) => n.nodeType == 3 && n.data.trim());
  const sizes = [...document.querySelectorAll("body *")].filter(hasText).map(getFontSize);
  for (const image of document.images) {
    const svg = new DOMParser().parseFromString(atob(image.src.split(",")[1]), "image/svg+xml");
    const scale = image.width / svg.documentElement.viewBox.baseVal.width;
    for (const text of svg.querySelectorAll("text"))
      sizes.push(scale * parseFloat(text.style.fontSize));
  }
  return sizes.map((size) => size || 0);
}"""


# Minimum WCAG contrast ratio of any text against its alpha-composited background.
GET_MIN_CONTRAST = """() => {
  const parseColour = (colour) => [...colour.match(/[\\d.]+/g).map(Number), 1];
  const composite = (top, bottom) =>
    bottom.map((value, c) => top[c] * top[3] + value * (1 - top[3]));
  const getBackground = (element) => element
    ? composite(parseColour(getComputedStyle(element).backgroundColor),
                getBackground(element.parentElement))
    : [255, 255, 255];
  const linearize = (v) => (v <= 10.31 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4);
  const getLuminance = ([r, g, b]) =>
    0.2126 * linearize(r) + 0.7152 * linearize(g) + 0.0722 * linearize(b) + 0.05;
  const hasText = (parent) => [...parent.childNodes].some((n) => n.nodeType == 3 && n.data.trim());
  return Math.min(...[...document.querySelectorAll("body *")].filter(hasText).map((element) => {
    const [style, background] = [getComputedStyle(element), getBackground(element)];
    const colour = [...parseColour(style.color).slice(0, 3), Number(style.opacity)];
    const ratio = getLuminance(composite(colour, background)) / getLuminance(background);
    return Math.max(ratio, 1 / ratio);
  }));
}"""
EXPAND_ALL_DETAILS = "document.querySelectorAll('details').forEach(details => details.open = true)"
HAS_NO_OVERFLOW = "boxes => boxes.length && boxes.every(box => box.scrollWidth <= box.clientWidth)"
HINTS_MATCH_OVERFLOW = """() => [...document.querySelectorAll(".scroll")].every((box) => {
  const hint = box.previousElementSibling;
  const hasHint = Boolean(hint?.textContent.includes("Scroll") && hint.checkVisibility());
  return hasHint === box.scrollWidth > box.clientWidth;
})"""
COUNT_LINES = """(cells) => cells.map((cell) => {
  const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), tops = new Set();
  while (walker.nextNode()) {
    const range = document.createRange();
    range.selectNode(walker.currentNode);
    for (const rect of range.getClientRects()) tops.add(Math.round(rect.top));
  }
  return tops.size;
})"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    executable_path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if executable_path is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        offline_flags = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-quic",
        ]
        yield driver.chromium.launch(executable_path=executable_path, args=offline_flags)


@pytest.fixture(scope="module")
def report_url(results_directory):
    return cfbench.write_report(results_directory).rename(results_directory / "page.html").as_uri()


@pytest.mark.parametrize("width", [1366, 390])
def test_page_escapes_labels_sorts_tables_and_makes_no_requests(report_url, browser, width):
    page, unexpected_events, requests = (
        browser.new_page(viewport={"width": width, "height": 800}),
        [],
        [],
    )
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: unexpected_events.append(payload))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report_url)

    leaderboard = page.locator("table", has_text="95% interval").first

    def get_column_texts(column_number):
        return leaderboard.locator(f"tbody td:nth-child({column_number})").all_inner_texts()

    assert set(MARKUP_LABELS) < set(get_column_texts(1))
    assert page.locator("script").count() == 1
    assert not page.get_by_text("train RMSE").first.is_visible()
    page.get_by_text("All scores").first.click()
    leaderboard = page.locator("table", has_text="train RMSE").first
    leaderboard.get_by_role("button", name="train RMSE").click()
    ascending = [float(text.split()[0]) for text in get_column_texts(3)]
    assert ascending == sorted(ascending)
    leaderboard.get_by_role("button", name="train RMSE").click()
    assert [float(text.split()[0]) for text in get_column_texts(3)] == ascending[::-1]
    page.evaluate(EXPAND_ALL_DETAILS)
    assert min(page.evaluate(GET_FONT_SIZES)) >= 10
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not unexpected_events
    assert [url for url in requests if not url.startswith("data:")] == [report_url]


def measure_brightness(target):
    return np.median(imread(io.BytesIO(target.screenshot()))[..., :3])


@pytest.mark.parametrize(
    ("scheme", "media", "expected_brightness"),
    [("light", "screen", 1), ("dark", "screen", 0.1), ("dark", "print", 1)],
)
def test_each_colour_scheme_has_sufficient_contrast(
    report_url, browser, scheme, media, expected_brightness
):
    page = browser.new_page(color_scheme=scheme)
    page.emulate_media(media=media)
    page.goto(report_url)
    page.evaluate(EXPAND_ALL_DETAILS)
    assert page.evaluate(GET_MIN_CONTRAST) >= 4.5
    assert measure_brightness(page) == pytest.approx(expected_brightness, abs=0.01)
    assert measure_brightness(page.locator(".plot img").first) == pytest.approx(
        expected_brightness, abs=0.01
    )


def test_wide_viewport_shows_every_column_and_the_sort_indicators(report_url, browser):
    page = browser.new_page(viewport={"width": 1024, "height": 800})
    page.goto(report_url)
    page.evaluate(EXPAND_ALL_DETAILS)
    assert page.locator(".scroll", has_text=re.compile("MRR|Gini")).evaluate_all(HAS_NO_OVERFLOW)
    heading = page.get_by_role("button", name="model").first
    get_sort_indicator = "button => getComputedStyle(button, '::after').content"
    assert "↕" in heading.evaluate(get_sort_indicator)
    heading.click()
    assert "↑" in heading.evaluate(get_sort_indicator)
    table, legend = (
        page.locator(f".main {selector}").last.bounding_box() for selector in ("table", ".key")
    )
    assert 0 <= legend["y"] - table["y"] - table["height"] < 20
    train, test = (page.locator(".pair table").nth(index).bounding_box() for index in (0, 1))
    assert train["x"] < test["x"]


@pytest.mark.parametrize("step", [0.5, 0.001], ids=["half stars", "bins"])
def test_confusion_matrices_fit_a_narrow_viewport(browser, step):
    rng = np.random.default_rng(0)
    ratings = make_example_ratings().sample(40_000, replace=True, random_state=0)
    ratings["user"] = np.arange(len(ratings))
    ratings["rating"] = np.round(rng.triangular(0.4, 4, 5.1, len(ratings)) / step) * step
    cfbench.run(data=ratings, models=["mode", "normal"], seed=[0, 1], out="results")
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.goto(cfbench.write_report("results").absolute().as_uri())
    page.evaluate(EXPAND_ALL_DETAILS)
    assert page.locator(".pair table").first.locator("td[data-short]").count() == 100
    assert page.locator(".pair > div, .main .scroll").evaluate_all(HAS_NO_OVERFLOW)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert min(page.evaluate(GET_FONT_SIZES)) >= 10


@pytest.fixture
def backtest_page(ratings, browser):
    """The report of a back-test, on a screen 390 px wide with every section expanded."""
    [time_column] = ratings.columns[3:]
    shuffled_times = np.random.default_rng(0).permutation(ratings[time_column])
    events = ratings.assign(**{time_column: shuffled_times})  # So that users span the periods.
    split = {"kind": "temporal", "period": "4w", "folds": 4}
    config = {"split": split, "ranking": {}, "models": "mode"}
    cfbench.run(config, data=events, out="results")
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(cfbench.write_report("results").absolute().as_uri())
    page.evaluate(EXPAND_ALL_DETAILS)
    return page


def test_date_range_wraps_to_at_most_two_lines_in_a_narrow_viewport(backtest_page):
    cells = backtest_page.locator("th, td").filter(has_text=re.compile(r"\d{4}-\d\d-\d\d"))
    line_counts = cells.evaluate_all(COUNT_LINES)
    assert len(line_counts) >= 16
    assert max(line_counts) <= 2


def test_only_overflowing_tables_have_a_scroll_hint(backtest_page):
    overflow_counts = []
    for width in (390, 1366):
        backtest_page.set_viewport_size({"width": width, "height": 800})
        backtest_page.wait_for_function(HINTS_MATCH_OVERFLOW, timeout=10_000)
        hints = backtest_page.get_by_text("Scroll sideways").filter(visible=True)
        overflow_counts.append(hints.count())
    assert overflow_counts[0] > overflow_counts[1] == 0


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext, of poppler-utils")
def test_printed_table_repeats_its_header_on_every_page(ratings, browser):
    models = [{"name": "mode", "label": f"copy-{index}"} for index in range(24)]
    cfbench.run({"data": "ratings.csv", "models": models}, out="results")
    page = browser.new_page()
    page.goto(cfbench.write_report("results").absolute().as_uri())
    page.pdf(path="printed.pdf", width="210mm", height="130mm")  # Shorter than a 24-row table.
    text = subprocess.check_output(["pdftotext", "-layout", "printed.pdf", "-"], encoding="utf-8")
    page_headers = [re.split(r"copy-\d+ +\d\.\d{3}", page_text) for page_text in text.split("\f")]
    page_headers = [header for header, *rows in page_headers if rows]
    assert len(page_headers) >= 8
    assert all(re.search(r"^ *model  ", header, re.M) for header in page_headers)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext, of poppler-utils")
def test_printed_page_has_every_table_value(results_directory, browser):
    page = browser.new_page()
    page.goto(cfbench.write_report(results_directory, metrics=list(METRICS)).as_uri())
    page.pdf(path="printed.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", "printed.pdf", "-"], encoding="utf-8")

    def count_scores(text):
        return Counter(re.findall(r"\d\.\d{3,}", text))

    main_table_scores = count_scores(" ".join(page.locator(".main td").all_text_contents()))
    assert main_table_scores.total() > 150
    assert not main_table_scores - count_scores(text.partition("of each column is in bold")[0])
    assert not count_scores(
        " ".join(page.locator(".scroll td").all_text_contents())
    ) - count_scores(text)
    assert text.count("Save this as experiment.yaml") == 3
    assert not page.locator("details[open]").count()


def test_conclusions_are_at_the_top_and_columns_sort_in_natural_order(ratings, browser):
    ranks = [100, 5, 20]
    models = [{"name": "svd-sgd", "label": f"svd-k{k}", "params": {"n_factors": k}} for k in ranks]
    cfbench.run({"data": "ratings.csv", "ranking": {}, "models": models}, out="results")
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto(cfbench.write_report("results").absolute().as_uri())
    for conclusion in (
        page.get_by_text(re.compile(pattern)) for pattern in ("^Ratings: svd-k", "^Lists: ")
    ):
        assert conclusion.bounding_box()["y"] < 300
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(t => t.scrollWidth <= t.clientWidth)"
    )
    table = page.locator(".main table")
    table.get_by_role("button", name="model").click()
    names = table.locator("tbody td:first-child").all_inner_texts()
    assert names == ["popular", "svd-k5", "svd-k20", "svd-k100"]
    dataset_table = page.locator("table", has_text="cold test rows")
    dataset_table.get_by_role("button", name="value").click()
    statistic_names = dataset_table.locator("tbody td:first-child").all_inner_texts()
    assert (
        statistic_names.index("items")
        < statistic_names.index("users")
        < statistic_names.index("ratings")
    )
