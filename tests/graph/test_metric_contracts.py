"""`metric_params`, undefined distances and precomputed matrices."""

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from disen import CouplingSNE
from disen._utils.errors import InputError, InputTypeError

from .test_neighbors import R, assert_matches_distances, run_search

X = np.random.default_rng(0).random((80, 6))
W = np.array([9, 9, 4, 0.5, 0, 0.1])


def fit_embedding(rows, **params):
    params = {"perplexity": 4, "max_iter": 1, "random_state": 0} | params
    return CouplingSNE(**params).fit(rows)


@pytest.mark.parametrize(
    ("metric", "params", "expected"),
    [
        *[
            (name, {"w": W}, cdist(X, X, name, w=W))
            for name in ("correlation", "cosine", "sqeuclidean", "minkowski")
        ],
        ("correlation", {"centered": False}, cdist(X, X, "cosine")),
        ("euclidean", {"squared": True}, cdist(X, X, "sqeuclidean")),
        ("mahalanobis", {"V": R}, cdist(X, X, "mahalanobis", VI=np.linalg.inv(R))),
    ],
)
def test_metric_params_change_the_distances(metric, params, expected):
    assert_matches_distances(
        run_search(X, metric=metric, metric_params=params)[1], expected
    )


def test_column_weights_apply_to_sparse_rows():
    actual = run_search(sparse.csr_array(X), metric="cosine", metric_params={"w": W})[1]
    assert_matches_distances(actual, cdist(X, X, "cosine", w=W))


def test_numba_metric_takes_params_by_name():
    @numba.njit
    def metric(x, y, a=1.0, b=1.0):
        return a * abs(x[0] - y[0]) + b * abs(x[1] - y[1])

    actual = run_search(X, metric=metric, metric_params={"b": 100.0})[1]
    assert_matches_distances(actual, cdist(X[:, :2], X[:, :2], "cityblock", w=[1, 100]))
    with pytest.raises(InputTypeError, match="'c'"):
        run_search(X, metric=metric, metric_params={"c": 1.0})


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "seuclidean", "mahalanobis"])
def test_unknown_metric_param_raises(metric):
    with pytest.raises(InputError, match="'typo'"):
        run_search(X, metric=metric, metric_params={"typo": 1})


@pytest.mark.parametrize(
    ("metric", "value"), [("cosine", 0), ("correlation", 0.1), ("braycurtis", 0)]
)
def test_undefined_distance_names_its_row(metric, value):
    rows = np.vstack([X[:1], X])  # the duplicate row is removed before the search
    rows[58] = value
    with pytest.raises(InputError, match=r"[Rr]ow 58 "):
        fit_embedding(rows, metric=metric)
    with pytest.raises(InputError, match=r"[Rr]ow 58 "):
        fit_embedding(X, metric=metric).transform(rows)


@pytest.mark.parametrize(
    ("metric", "convert"),
    [("jaccard", np.asarray), ("cosine", np.asarray), ("cosine", sparse.csr_array)],
)
def test_row_that_shares_no_column_has_no_neighbors(metric, convert):
    rows = np.pad(np.eye(12) + np.eye(12, k=1), (0, 2))
    rows[12, 12] = rows[13, 13] = 1
    affinities = fit_embedding(convert(rows), metric=metric).affinities_
    assert np.flatnonzero(affinities.sum(axis=1) == 0).tolist() == [12, 13]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.tril(cdist(X, X)), "one triangle"),
        (1 - cdist(X, X, "cosine"), "zero diagonal"),
        (-cdist(X, X), "at least 0"),
    ],
)
def test_precomputed_matrix_must_hold_distances(convert, matrix, message):
    with pytest.raises(InputError, match=message):
        fit_embedding(convert(matrix), metric="precomputed")


def test_precomputed_rounding_errors_are_accepted():
    exact, rounded = (
        fit_embedding(cdist(X, X) - error * np.eye(80), metric="precomputed").affinities_
        for error in (0, 1e-16)
    )
    np.testing.assert_allclose(rounded.toarray(), exact.toarray())


def test_perplexity_is_lowered_for_few_precomputed_neighbors():
    distances = kneighbors_graph(X, 12, mode="distance")
    with pytest.warns(UserWarning, match="too large"):
        model = fit_embedding(distances, metric="precomputed", perplexity=30)
    assert model.perplexity_ == 4
