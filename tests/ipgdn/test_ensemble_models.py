"""The trees, the ridge solver and the pooling weights, against reference results."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge

from disen import _core
from disen.ensemble.boosting import BoostedTrees, fit_boosted_trees
from disen.ensemble.pooling import fit_weights, select_members
from disen.ensemble.ridge import fit_ridge
from disen.graph.csr import view_kernel_csr
from disen.training.tasks.targets import Targets

from ..helpers import make_random_graph, to_kernel_array


def make_targets(values, softmax_size, weights=None):
    values = to_kernel_array(values)
    n_groups = values.shape[1] // softmax_size
    weights = np.ones((len(values), n_groups)) if weights is None else weights
    return Targets(np.arange(len(values)), values, to_kernel_array(weights), softmax_size)


@pytest.mark.parametrize("softmax_size", [1, 2, 4])
def test_derivatives_match_finite_differences(softmax_size, rng):
    one_hot = np.eye(softmax_size)[rng.integers(softmax_size, size=(5, 4 // softmax_size))]
    weights = rng.uniform(1, 2, (5, 4 // softmax_size))
    targets = make_targets(one_hot.reshape(5, 4), softmax_size, weights)
    outputs = rng.normal(size=(5, 4))
    gradient, hessian = targets.compute_derivatives(outputs)
    for column, step in enumerate(1e-4 * np.eye(4)):
        lower, middle, upper = (
            targets.compute_losses(outputs + k * step) for k in (-1, 0, 1)
        )
        np.testing.assert_allclose((upper - lower) / 2e-4, gradient[:, column], atol=1e-6)
        np.testing.assert_allclose(
            (upper - 2 * middle + lower) / 1e-8, hessian[:, column], atol=1e-4
        )


@pytest.mark.parametrize("n_lanes", [4, 8])
def test_tree_growth_matches_exhaustive_search(n_lanes, rng):
    bins = rng.integers(6, size=(3, 200)).astype(np.uint8)
    rows = np.arange(0, 200, 2, dtype=np.int32)
    derivatives = to_kernel_array(rng.normal(size=(100, n_lanes)))
    derivatives[:, 0] = rng.uniform(0.5, 1.5, 100)
    candidates = np.array([[2, 0], [1, 2], [0, 1], [2, 1]], np.int32)
    arguments = bins, np.full(3, 6, np.int32), candidates, rows, derivatives, 3.0, 12.0
    columns, split_bins, leaves = _core.trees.grow_tree(*arguments, _core.zeros(2, 384))

    def compute_score(mask):
        hessian, *gradient = derivatives[mask[rows]].sum(axis=0)
        return np.square(gradient).sum() / (hessian + 3) if hessian >= 12 else -np.inf

    masks = [np.ones(200, bool)]
    for node in range(15):
        level_columns, in_node = candidates[(node + 1).bit_length() - 1], masks[node]
        scores = {
            (column, k): compute_score(in_node & (bins[column] <= k))
            + compute_score(in_node & (bins[column] > k))
            for column in level_columns
            for k in range(5)
        }
        if max(scores.values()) > compute_score(in_node):
            assert (columns[node], split_bins[node]) == max(scores, key=scores.get)
        else:
            assert split_bins[node] == _core.trees.N_BINS - 1
        is_right = bins[columns[node]] > split_bins[node]
        masks += [in_node & ~is_right, in_node & is_right]
    assert 2 < np.count_nonzero(split_bins < 6) < 15
    np.testing.assert_array_equal(leaves, np.argmax(masks[15:], axis=0))
    np.testing.assert_allclose(
        _core.trees.sum_by_leaf(derivatives, leaves[rows], 16),
        [derivatives[mask[rows]].sum(axis=0) for mask in masks[15:]],
        atol=1e-4,
    )


def test_prediction_matches_a_reference_traversal(rng):
    table, columns = to_kernel_array(rng.normal(size=(70, 5))), rng.integers(5, size=(3, 7))
    trees = BoostedTrees(5, columns, rng.normal(size=(3, 7)), rng.normal(size=(3, 8, 2)))
    expected = np.zeros((70, 2))
    for row, tree in np.ndindex(70, 3):
        node = 0
        while node < 7:
            node = (
                2 * node
                + 1
                + (table[row, columns[tree, node]] > trees.thresholds[tree, node])
            )
        expected[row] += trees.leaf_values[tree, node - 7]
    np.testing.assert_allclose(trees.predict(table, 2), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"columns must be in \[0, 4\)"):
        BoostedTrees.from_state_dict(trees.state_dict() | {"n_columns": 4})


@pytest.mark.parametrize("n_classes", [2, 9])
def test_trees_are_as_accurate_as_scikit_learn(n_classes, rng):
    table = to_kernel_array(rng.normal(size=(3000, 8)))
    signal = table[:, 0] * table[:, 1] + table[:, 2] + 0.2 * rng.normal(size=3000)
    classes = np.argsort(np.argsort(signal)) * n_classes // 3000
    targets = make_targets(np.eye(n_classes)[classes], n_classes)
    training, validation = (targets.select(np.arange(*r)) for r in [(1500,), (1500, 2000)])
    trees = fit_boosted_trees(
        table[:1500], training, (table[1500:2000], validation), rng, 1
    )
    predictions = (trees.predict(table[2000:], 1) + training.baseline).argmax(axis=1)
    peer = HistGradientBoostingClassifier(max_iter=30).fit(table[:1500], classes[:1500])
    assert (
        np.mean(predictions == classes[2000:])
        > peer.score(table[2000:], classes[2000:]) - 0.02
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_ridge_matches_scikit_learn(convert, rng):
    rows = to_kernel_array(rng.normal(size=(60, 10)) / 3 + 0.2)
    values, weights = rows[:, :2] + rng.normal(size=(60, 2)), rng.uniform(0.5, 1.5, (60, 1))
    model = fit_ridge(convert(rows), make_targets(values, 1, weights), None, 0.3)
    expected = Ridge(0.3).fit(rows, values, sample_weight=weights[:, 0]).predict(rows)
    expected -= np.average(values, axis=0, weights=weights[:, 0])
    np.testing.assert_allclose(model.predict(convert(rows)), expected, atol=2e-3)


def test_nearest_sources_are_at_the_shortest_distance(rng):
    graph, sources = make_random_graph(rng, 80, 1.5), np.array([3, 40, 41])
    nearest = np.where(np.isin(np.arange(80), sources), np.arange(80), -1).astype(np.int32)
    _core.subgraphs.find_nearest_sources(
        *view_kernel_csr(graph)[:2], nearest, np.empty_like(nearest)
    )
    distances = shortest_path(graph, unweighted=True)
    actual = np.where(nearest >= 0, distances[np.arange(80), nearest], np.inf)
    np.testing.assert_array_equal(actual, distances[sources].min(axis=0))


def test_pooling_recovers_the_weights_and_drops_noise(rng):
    terms = {name: rng.normal(size=(4000, 3)) for name in ("network", "noise", "useful")}
    logits = terms["network"] + 2 * terms["useful"]
    targets = make_targets(
        np.eye(3)[(logits + rng.gumbel(size=(4000, 3))).argmax(axis=1)], 3
    )
    np.testing.assert_allclose(fit_weights(terms, targets)[0], [1, 0, 2], atol=0.12)
    assert select_members(terms, targets) == ["network", "useful"]
