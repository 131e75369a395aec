import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import disen

from .examples import make_node_table, write_file

REGRESS = "regress nodes.csv --label price --ignore topic about town joined --max-iter 15"
SHORT_REGRESS = f"{REGRESS} --edges edges.csv --n-layers 1 --no-report"
NODES, EDGES, TOPICS = make_node_table(150)
PRICES = (
    1000 * np.unique(TOPICS, return_inverse=True)[1]
    + 30 * NODES["height"].to_numpy()
    + np.random.default_rng(1).normal(0, 150, 150)
)
IS_KNOWN = np.arange(150) < 100


@pytest.fixture(autouse=True)
def node_tables(in_temporary_directory):
    write_nodes(np.where(IS_KNOWN, PRICES, np.nan))
    EDGES.to_csv("edges.csv", index=False)


def write_nodes(prices, **columns):
    NODES.assign(price=prices, **columns).to_csv("nodes.csv", index=False)


def test_regress_writes_predictions_intervals_and_a_summary(run):
    summary = run(f"{REGRESS} --edges edges.csv --folds 3 --coverage 0.8")
    predictions = pd.read_csv("result/predictions.csv")
    assert list(predictions) == ["id", "prediction", "lower", "upper"]
    assert predictions["id"].equals(NODES["id"])
    unknown, prices = predictions[~IS_KNOWN], PRICES[~IS_KNOWN]
    assert r2_score(prices, unknown["prediction"]) > 0.5
    assert 0.6 < np.mean((unknown["lower"] < prices) & (prices < unknown["upper"])) < 1
    assert float(re.search(r"R2 on 100 held-out values: (\S+)", summary)[1]) > 0.3
    for fragment in "100 of 150 have a", "features alone", "neighbors' mean", "80% interv":
        assert fragment in summary
    assert "leaks" not in summary
    assert "upper bound" in Path("result/report.html").read_text("utf-8")


def test_cross_validation_on_random_values_is_at_chance(run, rng):
    write_nodes(rng.normal(size=150))
    summary = run(f"{SHORT_REGRESS} --folds 2")
    scores = re.search(r"values: (\S+) .* alone: (\S+); .* mean: (\S+)", summary).groups()
    assert max(map(float, scores)) < 0.1


@pytest.mark.parametrize(
    "inputs", ["--edges edges.csv", "", "--edges edges.csv --ignore " + " ".join(NODES)[3:]]
)
def test_predict_reproduces_the_fit_in_any_row_order(run, inputs):
    run(f"{REGRESS} {inputs} --n-layers 1 --max-iter 3 --folds 0 --no-report")
    expected = pd.read_csv("result/predictions.csv", index_col="id")
    NODES[::-1].to_csv("new.csv", index=False)
    edges = inputs.partition(" --ignore")[0]
    run(f"predict result/model.npz new.csv {edges} --out more --no-report")
    actual = pd.read_csv("more/predictions.csv", index_col="id")
    np.testing.assert_allclose(actual.loc[expected.index], expected, rtol=1e-4)
    model = disen.load("result/model.npz")
    data = model.read("new.csv", edges="edges.csv" if edges else None)
    np.testing.assert_allclose(model.predict_values(data), actual)
    narrow = model.predict_values(data, coverage=0.5)
    assert (narrow["lower"] > actual["lower"]).all()


def test_predict_writes_a_report_and_embed_deletes_its_predictions(run):
    run(f"{SHORT_REGRESS} --folds 0")
    run("predict result/model.npz nodes.csv --edges edges.csv --out more")
    assert "lower bound" in Path("more/report.html").read_text("utf-8")
    run("embed nodes.csv --out more --overwrite --max-iter 20 --no-report")
    assert not Path("more/predictions.csv").exists()


def test_markers_of_a_missing_value_and_leakage_are_reported(run):
    write_nodes(np.where(IS_KNOWN, PRICES, -999), tax=PRICES**2)
    summary = run(f"{SHORT_REGRESS} --folds 0 --unlabelled -999")
    assert "100 of 150 have a value" in summary and "column tax leaks" in summary


def test_scale_flag_sets_the_estimator_parameter_and_scales_once(run):
    run(f"{SHORT_REGRESS} --folds 0 --scale always")
    model = disen.load("result/model.npz")
    X = model.inputs(model.read("nodes.csv", edges="edges.csv"))[0]
    assert model.estimator.scale == "always"
    np.testing.assert_array_equal(X, NODES[["height", "income"]])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ("1,2,cheap", "", "row 3 has 'cheap', but expected a number"),
        ("1,2,inf", "", "row 3 is infinite"),
        ("5,5,", "", "needs two different numbers"),
        ("1,2,3", "--coverage 90", "--coverage must be above 0 and at most"),
        ("1,2,3", "--folds 1", "--folds must be 0 or at least 2"),
    ],
)
def test_invalid_input_is_rejected(run_failing, values, options, message):
    rows = [f"n{row},{row % 2},{value}" for row, value in enumerate(values.split(","))]
    table = write_file("\n".join(["id,x,price", *rows]))
    assert message in run_failing(f"regress {table} --label price {options}")


def test_few_values_give_a_warning_and_no_estimate(run):
    write_nodes(np.where(np.arange(150) < 6, PRICES, np.nan))
    summary = run(SHORT_REGRESS)
    assert "Too few values to estimate" in summary and "too few values to calib" in summary
