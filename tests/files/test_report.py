"""The behavior of report.html in a browser."""

import io
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from disen.graph import check_graph
from disen.graph.edge_table import EdgeTable
from disen.io import read_dataset, read_table, write_table
from disen.report import Report, network

from .examples import SHORT_FIT_OPTIONS, make_node_table

INPUTS = "nodes.csv --edges edges.csv"
SCRIPT = "</script><script>document.title='ran'</script>"
LINK = "<a href='x.html'><img src='x.png'>{{ 7 * 7 }}</a>"
GET_PIXEL_POSITION = """index => {
    const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
    const {x, y} = state.layout;
    return [box.left + xaxis.c2p(x[index]), box.top + yaxis.c2p(y[index])];
}"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Open a report, and assert at teardown that it caused no error and no request."""
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(path):
        page.goto(Path(path).absolute().as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_report
    # A download is assembled in the page's memory.
    assert errors == [] and {url for url in requests if url[:5] != "blob:"} == {page.url}
    page.close()


def hover_point(page, index):
    left, top = page.evaluate(GET_PIXEL_POSITION, index)
    page.mouse.move(left, top - 1)
    page.mouse.move(left, top)
    page.wait_for_selector("#tooltip:visible")
    return page.locator("#tooltip div").all_inner_texts()


def click_point(page, index):
    page.locator("#plot").scroll_into_view_if_needed()
    hover_point(page, index)
    page.mouse.click(*page.evaluate(GET_PIXEL_POSITION, index))
    page.wait_for_function("index => state.selectedNode === index", arg=index)


def download_file(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


def get_trace_sizes(page, mode):
    traces = "state.scene.traces.filter(trace => trace.mode === mode)"
    return page.evaluate(f"mode => {traces}.map(trace => trace.x.length)", mode)


def search_ids(page, text, expected):
    page.fill("#search", text)
    page.locator("#search-status", has_text=expected).wait_for()


def get_visible_width(page):
    return np.ptp(page.evaluate("plot._fullLayout.xaxis.range"))


def get_screen_color(page, index):
    """Return the RGB color on the screen, at the position that Plotly gives a node."""
    left, top = page.evaluate(GET_PIXEL_POSITION, index)
    clip = {"x": int(left), "y": int(top), "width": 1, "height": 1}
    return Image.open(io.BytesIO(page.screenshot(clip=clip))).getpixel((0, 0))[:3]


def get_legend_names(page):
    return page.locator("#legend .name").all_inner_texts()


def test_classifier_report_is_interactive_and_escapes_markup(run, open_report):
    nodes, edges, _ = make_node_table()
    markup_by_value = {"p000": SCRIPT, "p007": "=1+1", "art": LINK, "sport": "=2+2"}
    nodes.loc[6, "topic"] = "law"  # a label error at p042
    nodes = (
        nodes.replace(markup_by_value)
        .rename(columns={"town": "<b>town"})
        .assign(secret=["s3cr3t", "other"] * 45)
    )
    write_table(nodes.set_index("id"), "nodes.csv")
    edges.replace(markup_by_value).to_csv("edges.csv", index=False)
    run(
        f"classify nodes.csv --edges edges.csv --label topic --ignore secret "
        f"{SHORT_FIT_OPTIONS}"
    )
    predictions = read_table("result/predictions.csv")
    assert predictions.index.tolist() == nodes["id"].tolist()
    assert '"\'=1+1","law"' in Path("result/predictions.csv").read_text()
    assert "s3cr3t" not in Path("result/report.html").read_text("utf-8")

    page = open_report("result/report.html")
    assert set(get_legend_names(page)) == {LINK, "law", "=2+2"}
    assert hover_point(page, 0)[:2] == [
        SCRIPT,
        f"predicted label: {predictions['label'].iloc[0]}",
    ]
    page.select_option("#color", "<b>town")
    assert get_legend_names(page) == ["New York", "Oslo", "Zürich"]
    assert get_trace_sizes(page, "markers")[:3] == list(nodes["<b>town"].value_counts())
    page.select_option("#color", "confidence")
    assert page.locator("#legend .colorbar").is_visible()
    search_ids(page, "P02", "2 matches")
    page.select_option("#layout", "embedding")
    search_ids(page, "=1+1", "1 match")
    assert page.inner_text("#node-panel h3") == "=1+1"
    assert page.evaluate("state.scene.traces.at(-1).x") == [
        np.float32(read_table("result/embedding.csv").loc["=1+1", "x"])
    ]
    search_ids(page, "nobody", "0 matches")

    counts = page.locator("#confusion tbody td").all_inner_texts()
    assert sum(int(count or 0) for count in counts) == 45
    assert page.locator("#history .scatterlayer .trace").count() == 2
    least_confident_id = predictions["confidence"][45:].idxmin()
    assert page.locator("#uncertain-nodes .node").first.inner_text() == least_confident_id
    assert page.locator("#factors, #precision-recall, #relation-importances").count() == 0
    page.locator("#label-errors .node", has_text="p042").click()
    assert page.inner_text("#node-panel h3") == "p042"
    assert (
        page.title() == "nodes.csv · disen"
        and page.locator("main img, main a[href]").count() == 0
    )
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_network_is_explored_and_exported(run, open_report):
    nodes, edges, _ = make_node_table()
    markup_by_value = {"p000": SCRIPT, "p007": "=1+1", "art": LINK, "sport": "=2+2"}
    nodes = nodes.replace(markup_by_value).rename(columns={"height": "<i>height"})
    edges = edges.replace(markup_by_value)
    edges["relation"] = np.where(np.arange(len(edges)) % 3, "<b>knows", "$a$")
    write_table(nodes.set_index("id"), "nodes.csv")
    edges.to_csv("edges.csv", index=False)
    run(f"classify {INPUTS} --label topic --directed --n-layers 1 --max-iter 30 --folds 0")
    predictions = read_table("result/predictions.csv")
    page = open_report("result/report.html")
    assert page.locator("#edge-legend .name").all_inner_texts() == ["$a$", "<b>knows"]
    assert f"All {len(edges)} edges" in page.inner_text("#contents")
    assert "edges alone" in page.inner_text("#caption")
    page.select_option("#edges", "gray")
    assert get_trace_sizes(page, "lines") == [7 * len(edges)]  # with arrowheads
    page.select_option("#edges", "by relation")

    click_point(page, 0)
    outgoing, incoming = (edges[edges[end] == SCRIPT] for end in ("source", "target"))
    assert page.inner_text("#node-panel h3") == SCRIPT and len(incoming) == 0
    neighbors = page.locator("#node-panel .neighbors li")
    assert sorted(neighbors.locator(".node").all_inner_texts()) == sorted(outgoing.target)
    assert all("→" in text for text in neighbors.all_inner_texts())
    confidence = f"{predictions['confidence'].iloc[0]:.1%}"
    assert page.locator(".probabilities .bar").first.inner_text() == confidence
    assert "<i>height" in page.inner_text("#feature-importances")
    assert page.locator(".feature-reasons li").count() > 0
    assert set(page.locator(".neighbor-reasons .node").all_inner_texts()) <= set(
        outgoing.target
    )
    neighbor_id = neighbors.locator(".node").first.inner_text()
    neighbors.locator(".node").first.click()
    assert page.inner_text("#node-panel h3") == neighbor_id
    assert "←" in neighbors.filter(has_text="document.title").inner_text()

    page.click("#node-panel .close")
    page.select_option("#layout", "embedding")
    assert "The labels shaped it" in page.inner_text("#caption")
    page.click("#lasso")
    box = page.locator("#plot").bounding_box()
    positions = np.array([page.evaluate(GET_PIXEL_POSITION, row) for row in range(90)])
    sorted_x = np.sort(positions[:, 0])
    gap_index = 20 + np.diff(sorted_x)[20:70].argmax()
    border, top = sorted_x[gap_index : gap_index + 2].mean(), box["y"] + 1
    bottom = box["y"] + box["height"] - 2
    page.mouse.move(box["x"] + 3, top)
    page.mouse.down()
    for corner in (border, top), (border, bottom), (box["x"] + 3, bottom):
        page.mouse.move(*corner, steps=3)
    page.mouse.up()
    page.locator("#table-status", has_text=f"{gap_index + 1} selected").wait_for()
    page.locator("#node-table th button", has_text="confidence").click()
    exported = read_table(download_file(page, "#export-csv"))
    assert set(exported.index) == set(nodes["id"][positions[:, 0] < border])
    assert exported["confidence"].is_monotonic_increasing
    assert exported["predicted label"].equals(predictions["label"][exported.index])
    assert page.locator("#node-table .node").all_inner_texts() == exported.index.tolist()
    page.click("#clear-selection")
    text = download_file(page, "#export-csv").read_text()
    assert '"\'=1+1"' in text and '"\'=2+2"' in text and '"=' not in text

    svg = ET.parse(download_file(page, "#export-svg"))
    assert {"<b>knows", "$a$", "=2+2"} <= set(svg.getroot().itertext())
    assert not {"a", "image", "script"} & {e.tag.split("}")[1] for e in svg.iter()}
    assert download_file(page, "#export-png").read_bytes()[:4] == b"\x89PNG"
    assert page.title() == "nodes.csv · disen"
    assert page.locator("main img, main a[href], main b, main i").count() == 0


def test_rare_class_and_regression_reports_have_their_charts(run, open_report):
    nodes, edges, _ = make_node_table()
    nodes["topic"] = np.where(nodes["height"].rank() > 75, "fraud", "ok")
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    arguments = f"{INPUTS} {SHORT_FIT_OPTIONS} --n-layers 1"
    run(f"classify {arguments} --label topic")
    page = open_report("result/report.html")
    assert "average precision for fraud" in page.locator("header dt").nth(3).inner_text()
    assert page.locator("#comparison tbody tr").count() == 4
    assert page.locator("#precision-recall .trace").count() == 2
    top_id = read_table("result/predictions.csv")["p_fraud"].idxmax()
    assert page.locator("#ranked-nodes .node").first.inner_text() == top_id

    run(f"regress {arguments} --label height --overwrite")
    page = open_report("result/report.html")
    assert page.locator("#prediction-errors .point").count() == 90
    page.locator("#label-errors .node").first.click()
    assert "upper bound" in page.inner_text("#node-panel")
    assert page.locator(".feature-reasons li").count() > 0


def test_link_report_has_baselines_and_common_neighbors(run, open_report):
    nodes, edges, _ = make_node_table()
    nodes.replace({"p000": LINK}).to_csv("nodes.csv", index=False)
    edges = edges.replace({"p000": LINK})
    edges["relation"] = np.resize(["<b>knows", "pays", None], len(edges))
    edges.to_csv("edges.csv", index=False)
    printed = run(f"links {INPUTS} --max-iter 10 --n-edges 2")
    assert f"ROC AUC on {len(edges) // 10} held-out edges" in printed
    page = open_report("result/report.html")
    assert page.locator("#comparison tbody tr").count() == 4
    assert "edges alone" in page.inner_text("#caption")
    page.select_option("#edges", "by inferred relation")
    assert page.locator("#edge-legend .name").all_inner_texts() == ["<b>knows", "pays"]

    graph = nx.from_pandas_edgelist(edges)
    for row in page.locator("#links tbody tr").all()[:10]:
        source, target, _, _, listed = row.locator("td").all_inner_texts()
        common = nx.common_neighbors(graph, source, target)
        assert len(common) > 3 or set(listed.split(", ")) == (common or {"none"})
    page.locator("#links .node").first.click()
    source, links = page.inner_text("#node-panel h3"), pd.read_csv("result/links.csv")
    targets = page.locator(".predicted-edges .name > span > .node").all_inner_texts()
    assert targets == links.target[links.source == source].tolist()
    assert page.locator("main img, main a[href], main b").count() == 0


def test_explained_nodes_keep_all_of_their_edges(monkeypatch):
    monkeypatch.setattr(network, "MAX_STORED_EDGES", 100)
    edges = EdgeTable.from_graph(check_graph(nx.complete_graph(50), None))
    stored = network.select_stored_edges(edges, [3, 4])
    assert stored.compute_degrees()[[3, 4]].tolist() == [49, 49] and len(stored) < 200
    assert len(set(zip(stored.sources, stored.targets, strict=True))) == len(stored)


def test_zoom_draws_the_edges_that_the_sample_omitted(open_report):
    coordinates = np.column_stack(np.divmod(np.arange(22_500), 150)).astype(float)
    pd.DataFrame({"id": np.arange(22_500)}).to_parquet("nodes.parquet")
    sources = np.flatnonzero(coordinates[:, 1] < 149)
    pd.DataFrame({"source": sources, "target": sources + 1}).to_parquet("edges.parquet")
    report = Report(read_dataset("nodes.parquet", edges="edges.parquet"))
    Path("report.html").write_text(report.render_html(coordinates), "utf-8")
    page = open_report("report.html")
    assert "12,000 of the 22,350 edges" in page.inner_text("#edge-status")
    search_ids(page, "11325", "1 match")
    assert page.inner_text("#edge-status") == ""
    n_visible = page.evaluate("state.scene.visibleIndices.length")
    assert n_visible <= page.evaluate("state.scene.edgeSample.edgeIndices.length") < 2000


def test_100_000_points_follow_a_pan_and_a_zoom(open_report, rng):
    coordinates = rng.normal(size=(100_000, 2))
    coordinates[77] = 5
    table = pd.DataFrame(
        {"side": np.where(coordinates[:, 0] > 0, "right", "left"), "up": coordinates[:, 1]}
    )
    table.to_parquet("table.parquet")
    html = Report(read_dataset("table.parquet"), ["up"]).render_html(coordinates)
    Path("report.html").write_text(html, "utf-8")
    page = open_report("report.html")
    assert hover_point(page, 77) == ["77", "side: right"]
    page.uncheck("#labels")
    page.evaluate("() => { window.scene = state.scene }")
    left, top = page.evaluate(GET_PIXEL_POSITION, 0)
    page.mouse.move(left, top)
    page.mouse.down()
    page.mouse.move(left + 300, top + 20, steps=3)
    assert page.evaluate("state.scene === scene")  # a drag only moves the bitmap
    page.mouse.up()
    page.wait_for_function("() => state.scene !== scene")
    assert page.evaluate(GET_PIXEL_POSITION, 0) == pytest.approx(
        [left + 300, top + 20], abs=2
    )
    expected = (31, 119, 180) if coordinates[0, 0] < 0 else (255, 127, 14)
    assert get_screen_color(page, 0) == pytest.approx(expected, abs=30)
    assert page.locator("#node-panel").is_hidden()
    initial_width = get_visible_width(page)
    page.mouse.wheel(0, -300)
    page.wait_for_function(
        "limit => { const [a, b] = plot._fullLayout.xaxis.range; return b - a < limit }",
        arg=initial_width,
    )
    page.select_option("#color", "up")
    search_ids(page, "77", "1 match")
    assert "up: 5" in page.inner_text("#node-panel")
    assert get_visible_width(page) < initial_width / 4
