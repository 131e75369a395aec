"""The load time and the frame times of report.html in headless Chromium, without a GPU.

python -m benchmarks.report result/report.html ...

With --synthetic, each report is first written for a random graph of 100,000 nodes. With
--screenshots, wide.png and narrow.png are saved beside it.
"""

import shutil
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Browser, Page, sync_playwright

from .tables import print_header, print_row

WIDE, NARROW = (1360, 900), (390, 1400)
N_PAN_STEPS = 60
# Moves the pointer once per frame, and returns the milliseconds between the frames.
DRAG = """async ([x, y, stepCount]) => {
    const times = [];
    for (let step = 1; step <= stepCount; step++) {
        const position = {clientX: x + 3 * step, clientY: y + step};
        document.dispatchEvent(new MouseEvent("mousemove", {...position, buttons: 1}));
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""
REDRAW = """async () => {
    const start = performance.now();
    redrawCanvas();
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def write_synthetic_report(path: Path, n_nodes: int = 100_000) -> None:
    """Write the report of a directed graph with 20 communities and random predictions."""
    from disen.io import read_dataset
    from disen.plot.network import embed_graph
    from disen.prediction_analysis import PredictionAnalysis
    from disen.report import Report

    rng, communities = np.random.default_rng(0), np.arange(n_nodes) % 20
    sources, random_targets = rng.integers(n_nodes, size=(2, 6 * n_nodes))
    inner_targets = random_targets - communities[random_targets] + communities[sources]
    edges = {
        "source": sources,
        "target": np.where(rng.random(len(sources)) < 0.93, inner_targets, random_targets),
        "relation": rng.choice(["pays", "calls"], len(sources)),
    }
    node_path, edge_path = (path.with_name(f"{k}.parquet") for k in ("nodes", "edges"))
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"id": np.arange(n_nodes)}).to_parquet(node_path)
    pd.DataFrame(edges).to_parquet(edge_path)
    report = Report(read_dataset(node_path, edges=edge_path))
    report.directed = True
    probabilities = (rng.dirichlet(np.ones(8), n_nodes) + np.eye(8)[communities % 8]) / 2
    classes = np.array([f"segment {index}" for index in range(8)], object)
    report.add_predictions(classes, PredictionAnalysis(probabilities, np.full(n_nodes, -1)))
    assert report.edges is not None
    coordinates = embed_graph(report.edges, random_state=0, n_jobs=None)
    path.write_text(report.render_html(coordinates, coordinates), "utf-8")


def open_page(browser: Browser, path: Path, size: tuple[int, int]) -> Page:
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.goto(path.absolute().as_uri())
    page.wait_for_selector("body[data-ready]")
    page.evaluate("new Promise(requestAnimationFrame)")
    return page


def print_timings(browser: Browser, path: Path) -> None:
    start = time.perf_counter()
    page = open_page(browser, path, WIDE)
    load_seconds, pointer = time.perf_counter() - start, (400, 500)
    page.mouse.move(*pointer)
    page.mouse.down()
    initial_range = page.evaluate("getView().x")
    frame_times = page.evaluate(DRAG, [*pointer, N_PAN_STEPS])
    page.mouse.up()
    page.wait_for_function("left => getView().x[0] < left", arg=initial_range[0])
    page.wait_for_timeout(500)
    print_row(
        path.parent.name,
        f"{page.evaluate('ids.length'):,}",
        f"{path.stat().st_size / 1e6:.1f}",
        f"{load_seconds:.1f}",
        *(f"{value:.0f}" for value in (np.median(frame_times), max(frame_times))),
        f"{page.evaluate(REDRAW):.0f}",
    )
    page.close()


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--synthetic", action="store_true")
    parser.add_argument("--screenshots", action="store_true")
    arguments = parser.parse_args()
    for path in arguments.reports if arguments.synthetic else ():
        write_synthetic_report(path)
    titles = "load, s", "median frame, ms", "slowest frame, ms", "redraw, ms"
    print_header("report", "nodes", "MB", *titles)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for path in arguments.reports:
            print_timings(browser, path)
            for name, size in {"wide": WIDE, "narrow": NARROW}.items():
                if arguments.screenshots:
                    page = open_page(browser, path, size)
                    page.screenshot(path=path.with_name(f"{name}.png"))
                    page.close()


if __name__ == "__main__":
    main()
