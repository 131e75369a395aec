"""The public behavior of IPGDNRegressor."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

from disen import IPGDNRegressor, OnGraph
from disen.nn.config import ModelConfig
from disen.training.numeric_targets import TargetTransform
from disen.training.tasks.regression import RegressionTask

from ..helpers import make_sbm_dataset

X, CLASSES, GRAPH = make_sbm_dataset(2400, n_columns=6, signal=0.3)
# The target depends on a node's own features and on those of its neighbors.
SIGNAL = X[:, 0] + 3 * (GRAPH @ X[:, 1]) / GRAPH.sum(axis=1)
TARGETS = SIGNAL + 0.4 * np.random.default_rng(1).normal(size=len(X))
TRAIN, VALIDATION, TEST = slice(400), slice(400, 1000), slice(1000, None)


def mask_targets(targets, nodes):
    y = np.full(len(targets), np.nan)
    y[nodes] = targets[nodes]
    return y


def fit_regressor(targets=TARGETS, sample_weight=None, **options):
    return IPGDNRegressor(random_state=0, **options).fit(
        X,
        mask_targets(targets, TRAIN),
        graph=GRAPH,
        y_val=mask_targets(targets, VALIDATION),
        sample_weight=sample_weight,
    )


def compute_coverage(model, targets, coverage):
    lower, upper = model.predict_interval(X, graph=GRAPH, coverage=coverage)[TEST].T
    return np.mean((lower <= targets[TEST]) & (targets[TEST] <= upper))


@pytest.fixture(scope="module")
def model():
    return fit_regressor(max_iter=40)


def test_graph_improves_on_ridge_regression(model):
    baseline = Ridge().fit(X[TRAIN], TARGETS[TRAIN]).score(X[TEST], TARGETS[TEST])
    score = model.score(X, mask_targets(TARGETS, TEST), graph=GRAPH)
    assert score == r2_score(TARGETS[TEST], model.transduction_[TEST])
    assert score > max(baseline + 0.3, 0.75)
    assert model.validation_score_ == pytest.approx(
        r2_score(TARGETS[VALIDATION], model.transduction_[VALIDATION]), abs=1e-4
    )


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_have_their_coverage(model, coverage):
    assert compute_coverage(model, TARGETS, coverage) == pytest.approx(
        coverage, abs=0.03 if coverage == 0.9 else 0.05
    )


def test_intervals_are_calibrated_without_y_val():
    y = mask_targets(TARGETS, slice(1000))
    model = IPGDNRegressor(max_iter=15, random_state=0).fit(X, y, graph=GRAPH)
    assert compute_coverage(model, TARGETS, 0.9) == pytest.approx(0.9, abs=0.05)


def test_skewed_targets_keep_their_mean_and_their_coverage():
    targets = np.exp(0.7 * TARGETS)
    model = fit_regressor(targets, max_iter=30)
    predictions = model.transduction_[TEST]
    assert (
        predictions.min() > 0 and r2_score(np.log(targets[TEST]), np.log(predictions)) > 0.7
    )
    assert predictions.mean() == pytest.approx(targets[TEST].mean(), rel=0.12)
    assert compute_coverage(model, targets, 0.9) == pytest.approx(0.9, abs=0.03)


def test_small_group_with_a_distant_mean_is_not_compressed(rng):
    targets = 10 * (X[:, 0] > np.quantile(X[:, 0], 0.85)) + rng.normal(0, 0.3, len(X))
    assert TargetTransform.fit(targets[TRAIN]).width > 0
    model = fit_regressor(targets, max_iter=20)
    assert model.model_.head.transform.width == 0
    assert r2_score(targets[TEST], model.transduction_[TEST]) > 0.9


def test_inverse_extrapolates_only_along_a_tail(rng):
    two_groups = np.append(rng.normal(0, 0.3, 85), rng.normal(10, 0.3, 15))
    for targets, low, high in (two_groups, 1, 1.2), (rng.lognormal(size=100), 1.5, 5):
        limit = TargetTransform.fit(targets).invert(np.array(100.0))
        assert low < limit / targets.max() < high


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_target_transform_is_independent_of_units(factor, offset):
    for targets in (TARGETS, np.exp(TARGETS), -np.exp(TARGETS), TARGETS**3):
        shifted = targets * factor + offset
        transform = TargetTransform.fit(shifted)
        assert (transform.width == 0) == (targets is TARGETS)
        values = transform.apply(shifted)
        np.testing.assert_allclose(
            values, TargetTransform.fit(targets).apply(targets), atol=1e-3
        )
        np.testing.assert_allclose(transform.invert(values), shifted, rtol=1e-6)


@pytest.mark.parametrize("is_sum", [True, False])
def test_target_may_be_a_sum_or_a_mean_over_words(rng, is_sum):
    n_nodes, n_words = 600, 120
    X = rng.random((n_nodes, n_words)) < rng.uniform(0.03, 0.5, (n_nodes, 1))
    lengths = 1 if is_sum else np.sqrt(X.sum(axis=1)).clip(1)
    targets = X @ rng.normal(1, 1, n_words) / lengths
    edges = rng.integers(n_nodes, size=(1000, 2))
    y = np.where(np.arange(n_nodes) < 450, targets, np.nan)
    model = IPGDNRegressor(max_iter=4, random_state=0).fit(X, y, graph=edges)
    assert model.model_.preprocessor.normalizes_rows != is_sum
    assert r2_score(targets[450:], model.transduction_[450:]) > 0.98


def test_constant_target_is_predicted():
    model = fit_regressor(np.full(len(X), -1.0), max_iter=3)
    np.testing.assert_array_equal(model.transduction_, -1)
    np.testing.assert_array_equal(model.predict_interval(X, graph=GRAPH), -1)


def test_loss_gradient_matches_finite_differences(rng):
    task = RegressionTask(np.array([0, 3, 3, 4]), rng.normal(size=4), rng.uniform(1, 3, 4))
    loss, bias = task.create_loss(ModelConfig(), 5, 1), np.array([0.3])
    outputs, direction = rng.normal(size=(2, 1, 16))
    gradient = loss.compute(outputs, bias, 0)[1].copy()
    upper, lower = (
        loss.compute(outputs + s * direction, bias, 0)[0] for s in (1e-4, -1e-4)
    )
    assert np.vdot(gradient, direction) == pytest.approx((upper - lower) / 2e-4, rel=1e-5)


def test_low_sample_weights_discount_corrupted_targets():
    is_corrupted = (np.arange(len(X)) % 2 == 0) & (np.arange(len(X)) < TEST.start)
    targets = np.where(is_corrupted, -TARGETS, TARGETS)
    model = fit_regressor(targets, np.where(is_corrupted, 1e-3, 1), max_iter=30)
    assert r2_score(TARGETS[TEST], model.transduction_[TEST]) > 0.6


def test_nodes_selects_rows_of_the_full_prediction(model):
    nodes = [1700, 3, 1700]
    np.testing.assert_array_equal(model.predict(X, graph=GRAPH), model.transduction_)
    np.testing.assert_allclose(
        model.predict(X, graph=GRAPH, nodes=nodes), model.transduction_[nodes], atol=1e-4
    )
    np.testing.assert_allclose(
        model.predict_interval(X, graph=GRAPH, nodes=nodes),
        model.predict_interval(X, graph=GRAPH)[nodes],
        atol=1e-4,
    )


def test_missing_targets_may_be_none_or_na():
    y = pd.Series(mask_targets(TARGETS, TRAIN))
    expected, *others = (
        IPGDNRegressor(random_state=0, max_iter=2, n_layers=1)
        .fit(X, form, graph=GRAPH)
        .transduction_
        for form in (y, y.astype("Float64"), [None if v != v else v for v in y])
    )
    for actual in others:
        np.testing.assert_array_equal(actual, expected)


def test_cross_validation_on_a_graph():
    model, nodes = (
        OnGraph(IPGDNRegressor(max_iter=15, random_state=0), X, GRAPH),
        np.arange(600),
    )
    assert cross_val_score(model, nodes, TARGETS[nodes], cv=2).mean() > 0.7
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.full(len(X), np.nan), "has no target"),
        (np.where(CLASSES == 2, np.inf, 1), "infinity.*row 2"),
        (np.array(["low", "mid", "high"])[CLASSES], "must hold numbers.*'low'"),
        (X[:, :2], "2 columns"),
        (TARGETS[:5], "5 entries"),
    ],
)
def test_invalid_targets_raise(y, message):
    with pytest.raises(ValueError, match=message):
        IPGDNRegressor().fit(X, y, graph=GRAPH)


def test_invalid_coverage_raises(model):
    with pytest.raises(ValueError, match="coverage must be"):
        model.predict_interval(X, graph=GRAPH, coverage=90)
