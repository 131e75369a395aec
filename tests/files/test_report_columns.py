"""Which values of the input table report.html contains."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from disen.io import read_dataset
from disen.report import Report

N_ROWS = 120
ROW_INDICES = np.arange(N_ROWS)
EMAILS = np.char.add(ROW_INDICES.astype(str), "@private.example")
PHONE_NUMBERS = 5_550_000 + 7 * ROW_INDICES
CLASSIFY = "classify nodes.csv --label topic --max-iter 5 --folds 0"
EMBED = "embed nodes.csv --max-iter 20"


def get_color_mappings(html):
    page_data = re.search(r'<script id="page-data"[^>]*>(.*?)</script>', html)[1]
    return {mapping["name"]: mapping for mapping in json.loads(page_data)["colorMappings"]}


def render_column(values, requested_columns=()):
    pd.DataFrame({"id": ROW_INDICES, "column": values}).to_csv("table.csv", index=False)
    report = Report(read_dataset("table.csv"), requested_columns)
    return report.render_html(np.zeros((N_ROWS, 2)))


def read_report(directory="result"):
    return Path(directory, "report.html").read_text("utf-8")


@pytest.fixture
def node_table(rng):
    words = [f"confidential{index}" for index in range(30)]
    pd.DataFrame(
        {
            "id": np.char.add("n", ROW_INDICES.astype(str)),
            "email": EMAILS,
            "salary": rng.normal(size=N_ROWS),
            "comment": [" ".join(rng.choice(words, 5)) for _ in ROW_INDICES],
            "town": rng.choice(["Oslo", "Bern"], N_ROWS),
            "topic": rng.choice(["art", "law"], N_ROWS),
        }
    ).to_csv("nodes.csv", index=False)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(EMAILS, id="unique text"),
        pytest.param(EMAILS[ROW_INDICES // 3], id="three rows per value"),
        pytest.param(np.where(ROW_INDICES < 20, EMAILS, ""), id="mostly missing"),
        pytest.param(np.where(ROW_INDICES < 20, EMAILS, "hidden"), id="mostly placeholder"),
        pytest.param(EMAILS[0 * ROW_INDICES], id="constant"),
        pytest.param(PHONE_NUMBERS, id="unique numbers"),
        pytest.param(np.where(ROW_INDICES < 40, PHONE_NUMBERS, 0), id="mostly zero"),
        pytest.param(
            [
                f"{email} asked us to call back about it"
                for email in EMAILS[ROW_INDICES % 4]
            ],
            id="repeated sentences",
        ),
    ],
)
def test_identifying_column_is_included_only_on_request(values):
    html = render_column(values)
    assert get_color_mappings(html) == {} and "@private" not in html
    assert set(get_color_mappings(render_column(values, ["column"]))) == {"column"}


def test_infrequent_categories_are_named_only_on_request():
    values = np.where(ROW_INDICES < 3, EMAILS, np.where(ROW_INDICES % 2, "odd", "even"))
    html = render_column(values)
    assert get_color_mappings(html)["column"]["categories"] == ["even", "odd"]
    assert "@private" not in html and EMAILS[0] in render_column(values, ["column"])


def test_repeated_numbers_are_included():
    assert "numbers" in get_color_mappings(render_column(ROW_INDICES % 10 / 4))["column"]


@pytest.mark.parametrize("command", [CLASSIFY, EMBED])
def test_commands_withhold_free_text_and_unique_columns(run, node_table, command):
    assert "email, salary, comment" in run(command)
    run("predict result/model.npz nodes.csv --out predicted")
    for html in read_report(), read_report("predicted"):
        assert "@private" not in html and "confidential" not in html
        assert {"town", "salary"} & set(get_color_mappings(html)) == {"town"}


def test_show_and_color_add_columns_and_show_keeps_the_features(run, node_table):
    run(f"{CLASSIFY} --color email --show SALARY comment")
    assert {"email", "salary", "comment"} < set(get_color_mappings(read_report()))
    assert "comment: confidential" in read_report()  # among the reasons
    run(f"{CLASSIFY} --color email --out default --no-report")
    predictions = [
        Path(name, "predictions.csv").read_bytes() for name in ("result", "default")
    ]
    assert predictions[0] == predictions[1]
