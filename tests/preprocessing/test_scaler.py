from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize

from disen._utils.errors import InputError
from disen.preprocessing import FeatureScaler, chunks

N_ROWS = 600


def encode(X, **params):
    """Return the centered output as a dense array, and its scaler."""
    scaler = FeatureScaler.fit(X, **params)
    rows = sparse.csr_array(scaler.transform(X)).toarray()
    return rows if scaler.center is None else rows - scaler.center, scaler


def sum_variances_by_column(X, **params):
    rows, scaler = encode(X, **params)
    return np.bincount(scaler.source_columns, rows.var(axis=0), X.shape[1])


@pytest.fixture
def words(rng):
    return rng.poisson(0.1, (N_ROWS, 200)).astype(float)


@pytest.fixture
def table(rng):
    """Offset, skewed, zero-inflated, ordinal, binary and constant columns."""
    normal = rng.normal(size=(6, N_ROWS))
    return np.column_stack(
        [
            48 + normal[0],
            np.exp(3 * normal[1]),
            np.exp(normal[2]) * (normal[3] > 0.5),
            rng.integers(2010, 2025, N_ROWS),
            normal[4] > 1,
            np.full(N_ROWS, 7),
        ]
    )


@pytest.fixture
def components(rng):
    signal = rng.normal(size=(N_ROWS, 3)) @ rng.normal(size=(3, 80))
    return PCA(30).fit_transform(signal + rng.normal(size=signal.shape))


def test_bag_of_words_rows_are_normalized(words):
    scaler = FeatureScaler.fit(words)
    np.testing.assert_allclose(scaler.transform(words).toarray(), normalize(words), 1e-5)
    np.testing.assert_allclose(scaler.center, normalize(words).mean(axis=0), 1e-5)
    assert scaler.continuous_fraction == pytest.approx(0)


@pytest.mark.parametrize("scale", ["auto", "always", "never"])
def test_dense_and_sparse_input_agree(table, words, scale):
    X = np.hstack([table, words])
    stored_zeros = sparse.csr_array(np.where(X == 0, np.nan, X))
    stored_zeros.data[np.isnan(stored_zeros.data)] = 0
    expected = encode(X, n_labeled=500, scale=scale)[0]
    assert np.mean(np.sum(expected**2, axis=1)) == pytest.approx(0.9, abs=0.2)
    for matrix in sparse.csr_array(X), stored_zeros, np.asfortranarray(X):
        np.testing.assert_array_equal(
            encode(matrix, n_labeled=500, scale=scale)[0], expected
        )


@pytest.mark.parametrize("unit", [1e-150, 1e-8, 1e8, 1e150])
def test_units_do_not_matter(table, words, unit):
    X = np.hstack([table, words])
    expected = encode(X, n_labeled=500)[0]
    is_table = np.arange(X.shape[1]) < table.shape[1]
    for factors in unit, np.where(is_table & (np.arange(X.shape[1]) != 2), unit, 1):
        np.testing.assert_allclose(
            encode(X * factors, n_labeled=500)[0], expected, atol=0.02
        )


def test_outlier_changes_only_its_own_row(table):
    with_outlier = table.copy()
    with_outlier[7, :4] = 1e30
    actual, expected = encode(with_outlier)[0], encode(table)[0]
    differences = np.abs(np.delete(actual - expected, 7, axis=0))
    assert differences.mean() < 0.01 and differences.max() < 0.25
    assert np.linalg.norm(actual[7]) < 10


@pytest.mark.parametrize(("chunk_rows", "tolerance"), [(32_768, 1e-6), (512, 0.03)])
def test_row_order_does_not_matter(rng, monkeypatch, chunk_rows, tolerance):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", chunk_rows)
    is_odd = np.arange(4096)[:, None] % 2
    X = np.hstack([rng.normal(size=(4096, 3)) + 30 * is_odd, is_odd, 1 - is_odd])
    expected = encode(X)[0]
    for order in rng.permutation(4096), np.argsort(X[:, 0]):
        assert np.abs(encode(X[order])[0] - expected[order]).mean() < tolerance / 3


def test_merged_quantiles_are_accurate(rng, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1024)
    ranks = np.column_stack([np.arange(30_000), rng.permutation(30_000)]) / 30_000
    expected = np.r_[0, (np.arange(512) + 0.5) / 512, 1]
    actual = chunks.compute_quantiles(ranks, np.arange(2))
    np.testing.assert_allclose(actual, [expected, expected], atol=0.005)


def test_dask_and_in_memory_statistics_are_equal(table, words, monkeypatch):
    dask_array = pytest.importorskip("dask.array")
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 256)
    X = np.hstack([table, words])
    actual = FeatureScaler.fit(dask_array.from_array(X, (100, 50))).transform(X)
    np.testing.assert_array_equal(
        actual.toarray(), FeatureScaler.fit(X).transform(X).toarray()
    )


def test_values_near_the_float_limit_stay_finite_or_raise(table, words):
    X = np.hstack([table, words / 1000])
    scaler = FeatureScaler.fit(X)
    assert np.isfinite(scaler.transform(np.full_like(X[:1], 1e308)).data).all()
    X[3] = 1e300
    assert np.isfinite(encode(X)[0]).all()
    with pytest.raises(InputError, match="overflow"):
        FeatureScaler.fit(table[:, :1] * 1e306)


def test_value_in_a_single_row_is_kept():
    X = np.ones((5000, 2))
    X[17, 0] = 3
    rows, scaler = encode(X)
    assert scaler.source_columns.tolist() == [0] and rows[:, 0].argmax() == 17


def test_unused_and_constant_columns_are_dropped(words):
    wide = sparse.hstack([sparse.csr_array((N_ROWS, 50_000)), words, np.ones((N_ROWS, 1))])
    rows, scaler = encode(sparse.csr_array(wide))
    np.testing.assert_array_equal(scaler.source_columns, 50_000 + np.arange(200))
    np.testing.assert_allclose(rows, encode(words)[0], atol=1e-6)


@pytest.mark.parametrize("scale", ["auto", "never"])
@pytest.mark.parametrize("value", [0.0, 5.0])
def test_constant_matrix_gives_one_zero_column(value, scale):
    assert encode(np.full((2, 3), value), scale=scale)[0].tolist() == [[0], [0]]


def test_noise_column_weighs_as_much_as_one_word(words, rng):
    X = np.column_stack([rng.normal(1e6, 1e3, N_ROWS), words])
    variances = sum_variances_by_column(X)
    assert variances[0] < 0.02 * variances.sum()


def test_offset_columns_are_preserved_beside_dummies(table, rng):
    X = np.hstack([table[:, [0, 3]], np.eye(150)[rng.integers(150, size=N_ROWS)]])
    assert sum_variances_by_column(X)[:2].min() > 0.1


def measure_largest_step(matrices, query):
    """Return the largest change in the inner products of `query`, from fit to fit."""
    grams = []
    for scaler in map(FeatureScaler.fit, matrices):
        rows = sparse.csr_array(scaler.transform(query[:, : scaler.n_input_features]))
        rows = rows.toarray()[:, scaler.source_columns < 16]
        rows -= rows.mean(axis=0)
        grams.append(rows @ rows.T / np.linalg.norm(rows @ rows.T))
    return max(np.linalg.norm(a - b) for a, b in pairwise(grams))


def test_result_is_continuous_in_the_column_count(rng):
    X = np.column_stack([rng.normal(48, 1, 200), rng.poisson(0.5, (200, 110))])
    assert measure_largest_step((X[:, :width] for width in range(16, 111)), X[:40]) < 0.05


def test_result_is_continuous_in_the_density(rng):
    values, uniform = rng.gamma(4, size=(200, 120)), rng.random((200, 120))
    matrices = [values * (uniform < density) for density in np.arange(0.4, 1.01, 0.01)]
    assert measure_largest_step(matrices, matrices[30][:40]) < 0.15


def test_skewed_column_is_encoded_like_its_logarithm(rng):
    logarithms = rng.normal(size=(N_ROWS, 4))
    rows = encode(np.exp(3 * logarithms))[0]
    assert (
        min(np.corrcoef(a, b)[0, 1] for a, b in zip(rows.T, logarithms.T, strict=True))
        > 0.99
    )


def test_plain_columns_are_monotone(table):
    rows, scaler = encode(table, n_labeled=N_ROWS)
    assert scaler.n_plain_features == 5 < scaler.n_features
    for values, column in zip(rows.T[:5], scaler.source_columns[:5], strict=True):
        assert np.diff(values[np.argsort(table[:, column])]).min() > -1e-6


def test_bins_need_labels_and_make_an_interval_linearly_separable(rng):
    X = rng.uniform(1, 2, size=(N_ROWS, 2))
    y = np.abs(X[:, 0] - 1.5) < 0.25
    assert encode(X, n_labeled=40)[1].n_features == 2
    rows = encode(X, n_labeled=N_ROWS)[0]
    assert RidgeClassifier(0.01).fit(rows, y).score(rows, y) > 0.95


def test_principal_components_keep_their_relative_scales(components, table):
    expected = components.var(axis=0) / components.var(axis=0).sum()
    for X in components, components[:, :10], np.hstack([components, table]):
        count = min(X.shape[1], 30)
        variances = sum_variances_by_column(X, n_labeled=N_ROWS)[:count]
        np.testing.assert_allclose(
            variances / variances[0], (expected / expected[0])[:count], 0.1
        )


def test_wide_embedding_keeps_its_relative_scales(rng):
    deviations = rng.uniform(0.5, 2, 64)
    X = (rng.normal(size=(N_ROWS, 64)) + rng.normal(0, 0.3, 64)) * deviations
    variances = sum_variances_by_column(X, n_labeled=N_ROWS)
    np.testing.assert_allclose(variances, X.var(axis=0) / X.var(axis=0).sum(), 0.1)


@pytest.mark.parametrize("n_columns", [12, 64])
def test_centered_columns_in_different_units_are_standardized(rng, n_columns):
    X = rng.normal(size=(N_ROWS, n_columns))
    for exponents in rng.uniform(-4, 4, n_columns), np.linspace(8, -8, n_columns):
        variances = sum_variances_by_column(X * 10**exponents)
        np.testing.assert_allclose(variances, 1 / n_columns, 0.1)
    assert (
        sum_variances_by_column(X * np.r_[1e6, np.ones(n_columns - 1)])[0] < 2 / n_columns
    )


def test_scale_parameter_overrides_the_detection(components, rng):
    np.testing.assert_allclose(
        sum_variances_by_column(components, scale="always"), 1 / 30, 0.1
    )
    X = rng.normal(5, [1, 10], (N_ROWS, 2))
    variances = sum_variances_by_column(X, scale="never", n_labeled=N_ROWS)
    np.testing.assert_allclose(variances, X.var(axis=0) / X.var(axis=0).sum(), 0.05)
    with pytest.raises(InputError, match="scale must be one of"):
        FeatureScaler.fit(X, scale="log")
