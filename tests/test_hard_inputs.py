"""Edge-case inputs and runtime conditions that every estimator must handle."""

import gc
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from disen import CouplingSNE, GraphSmoother, IPGDNClassifier
from disen._utils.errors import InputError, InputTypeError
from disen.neighbors import ivf

from .helpers import make_blobs, make_sbm_dataset, mask_labels

X, CLASSES, GRAPH = make_sbm_dataset(120)
X, Y = np.round(3 * X), mask_labels(CLASSES, np.arange(45))
MODELS = {
    "classifier": IPGDNClassifier(max_iter=2, random_state=0),
    "sampled classifier": IPGDNClassifier(max_iter=2, batch_size=8, random_state=0),
    "embedding": CouplingSNE(max_iter=20, random_state=0),
    "smoother": GraphSmoother(alpha=2.0),
}
LEAK_FIT_COUNT = 60
parametrize_models = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def fit_transform_clone(model, X, graph=None):
    return clone(model).fit_transform(X, Y, graph=graph)


def make_readonly(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def make_readonly_csr(matrix, index_type=np.int32):
    matrix = sparse.csr_array(matrix)
    indices, indptr = (
        array.astype(index_type) for array in (matrix.indices, matrix.indptr)
    )
    return sparse.csr_array(
        tuple(map(make_readonly, (matrix.data, indices, indptr))), matrix.shape
    )


@parametrize_models
@pytest.mark.parametrize("graph", [None, GRAPH], ids=["without graph", "with graph"])
def test_array_layout_and_dtype_do_not_change_results(model, graph, tmp_path):
    expected = fit_transform_clone(model, X, graph)
    np.save(tmp_path / "floats", X)
    np.save(tmp_path / "integers", X.astype(np.int16))
    for variant in (
        make_readonly(X),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f8"),
        X.astype(np.int8),
        np.load(tmp_path / "floats.npy", mmap_mode="r"),
        np.load(tmp_path / "integers.npy", mmap_mode="r"),
    ):
        np.testing.assert_array_equal(fit_transform_clone(model, variant, graph), expected)
        np.testing.assert_array_equal(variant, X)
    np.testing.assert_array_equal(
        fit_transform_clone(model, X > 0, graph),
        fit_transform_clone(model, 1.0 * (X > 0), graph),
    )


@parametrize_models
def test_sparse_format_does_not_change_results(model):
    expected = fit_transform_clone(model, sparse.csr_array(X), GRAPH)
    for index_type in (np.int32, np.int64):
        rows, graph = make_readonly_csr(X, index_type), make_readonly_csr(GRAPH, index_type)
        np.testing.assert_array_equal(fit_transform_clone(model, rows, graph), expected)
    for graph in (GRAPH.astype(bool), GRAPH.tocsc(), 7 * GRAPH, sparse.triu(GRAPH)):
        np.testing.assert_array_equal(
            fit_transform_clone(model, sparse.csc_matrix(X), graph), expected
        )


@parametrize_models
@pytest.mark.parametrize("array_name", ["indices", "indptr"])
@pytest.mark.parametrize("invalid_index", [-1, 10**6])
def test_out_of_bounds_sparse_indices_raise(model, array_name, invalid_index):
    rows, graph = sparse.csr_array(X), GRAPH.copy()
    getattr(rows, array_name)[7] = getattr(graph, array_name)[7] = invalid_index
    for inputs in ((rows, GRAPH), (X, graph)):
        with pytest.raises(ValueError, match="invalid sparse matrix"):
            fit_transform_clone(model, *inputs)


def test_featureless_components_get_their_own_labels():
    edges = [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5), (3, 5)]
    for seed in range(5):
        model = IPGDNClassifier(random_state=seed).fit(
            None, [0, -1, -1, -1, -1, 1], graph=edges
        )
        assert model.transduction_.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("batch_size", ["auto", None])
def test_star_graph_with_a_million_neighbors(batch_size, rng):
    n = 1_000_001
    classes = np.arange(n) % 2
    rows = (rng.standard_normal((n, 2), np.float32) / 4 + classes[:, None]).astype(
        np.float32
    )
    star = np.column_stack([np.zeros(n - 1, int), np.arange(1, n)])
    model = IPGDNClassifier.gcn(n_channels=1) if batch_size is None else IPGDNClassifier()
    model.set_params(
        max_iter=1 if batch_size is None else 20, batch_size=batch_size, random_state=0
    )
    model.fit(rows, mask_labels(classes, np.arange(1, 91)), graph=star)
    assert np.isfinite(model.label_distributions_).all()
    assert batch_size is None or np.mean(model.transduction_ == classes) > 0.9


@parametrize_models
def test_duplicate_rows_are_bitwise_equal_across_thread_counts(model):
    duplicated = np.vstack([X[:60], X[:60]])
    results = [
        fit_transform_clone(clone(model).set_params(n_jobs=count), duplicated)
        for count in (1, 2, 8)
    ]
    np.testing.assert_array_equal(results[0][:60], results[0][60:])
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


@parametrize_models
@pytest.mark.parametrize("is_approximate", [False, True])
def test_pickle_round_trip_is_bitwise_equal(model, is_approximate, monkeypatch):
    # An approximate search needs enough rows for more inverted lists than probes.
    rows, classes = make_blobs(1600 if is_approximate else 120, n_clusters=8, n_columns=3)
    monkeypatch.setattr(ivf, "MAX_EXACT_ROWS", 1000)
    fitted = clone(model).fit(rows, mask_labels(classes, np.arange(48)))
    restored, queries = pickle.loads(pickle.dumps(fitted)), rows[:100] + 0.5
    expected = fitted.transform(queries)
    searched_indices, search = [], ivf.IVFIndex.search

    def record_search(index, *arguments, **options):
        searched_indices.append(index)
        return search(index, *arguments, **options)

    monkeypatch.setattr(ivf.IVFIndex, "search", record_search)
    np.testing.assert_array_equal(restored.transform(queries), expected)
    assert {i.n_probes < i.n_lists for i in searched_indices} == {is_approximate}


@parametrize_models
@pytest.mark.parametrize(
    ("features", "error_type", "message"),
    [
        (X[:, 0], InputError, "Expected 2D array"),
        (np.full(X.shape, "text", dtype=object), InputError, "could not convert string"),
        (np.full(X.shape, {}, dtype=object), InputTypeError, "not 'dict'"),
    ],
)
def test_scikit_learn_errors_become_input_errors(model, features, error_type, message):
    with pytest.raises(error_type, match=message):
        fit_transform_clone(model, features)


def test_fits_in_joblib_workers_are_bitwise_equal():
    jobs = (
        joblib.delayed(fit_transform_clone)(model, X, GRAPH) for model in MODELS.values()
    )
    for actual, model in zip(joblib.Parallel(2)(jobs), MODELS.values(), strict=True):
        np.testing.assert_array_equal(actual, fit_transform_clone(model, X, GRAPH))


@pytest.mark.parametrize("name", ["classifier", "embedding"])
def test_interrupted_fit_restores_the_previous_model(name):
    model = clone(MODELS[name]).fit(X, Y)
    expected, calls = model.embedding_.copy(), []

    def raise_interrupt(*_):
        calls.append(None)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=raise_interrupt).fit(X[::-1], Y)
    assert len(calls) == 1
    np.testing.assert_array_equal(model.transform(X), expected)


@parametrize_models
def test_repeated_fits_do_not_leak_memory(model):
    model = clone(model)
    if isinstance(model, IPGDNClassifier):
        model.set_params(**clone(model).fit(X, Y).chosen_, max_iter=1)
    block_counts = []
    for fit_count in (20, LEAK_FIT_COUNT):
        for _ in range(fit_count):
            model.fit(X, Y, graph=GRAPH)
        gc.collect()
        sys._clear_internal_caches()
        block_counts.append(sys.getallocatedblocks())
    # A leaked buffer is an array, which is at least one block per fit.
    assert block_counts[1] - block_counts[0] < LEAK_FIT_COUNT


MEMORY_LIMIT_SCRIPT = """
import resource, numpy as np, scipy.sparse, disen
X = np.random.default_rng(0).normal(size=(400_000, 2))
y, ring = np.arange(len(X)) % 2, (np.arange(len(X))[:, None] + [0, 1]) % len(X)
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**30,) * 2)
for fit in (
    lambda: disen.IPGDNClassifier(channel_dim=128, batch_size=None).fit(X, y, graph=ring),
    lambda: disen.IPGDNClassifier(channel_dim=128).fit(X, y, graph=ring),
    lambda: disen.CouplingSNE(perplexity=300).fit(X),
    lambda: disen.CouplingSNE(method="exact").fit(X[:9000]),
    lambda: disen.GraphSmoother().fit(scipy.sparse.eye_array(len(X)), graph=ring),
):
    try:
        fit()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is computed from /proc")
def test_memory_limit_error_has_estimate_and_hint():
    lines = subprocess.check_output(
        [sys.executable, "-c", MEMORY_LIMIT_SCRIPT], text=True
    ).splitlines()
    hints = ["batch_size", "channels", "perplexity", "method", "columns"]
    for line, hint in zip(lines, hints, strict=True):
        assert "GiB of memory" in line and hint in line
