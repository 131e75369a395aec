"""The public behavior of CouplingSNE."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

from disen import Coupling, CouplingSNE
from disen._utils.errors import InputError
from disen.coupling.model import PRESETS
from disen.metrics import distance_correlation, neighbor_recall
from disen.neighbors import ivf

from ..helpers import compute_1nn_accuracy, make_blobs, make_sbm_dataset

X, CLASSES = make_blobs(500)


def fit_model(X=X, graph=None, **options):
    return CouplingSNE(**{"random_state": 0} | options).fit(X, graph=graph)


@pytest.fixture(scope="module")
def model():
    return fit_model()


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "exact", "learning_rate": 60.0, "max_iter": 1000}, {"n_components": 3}],
)
def test_matches_scikit_learn_tsne(options):
    expected, actual = (
        TSNE(random_state=0, **options).fit(X[:200]),
        fit_model(X[:200], **options),
    )
    assert set(inspect.signature(TSNE).parameters) <= set(actual.get_params())
    assert {name for name in vars(expected) if name.endswith("_")} <= set(vars(actual))
    assert actual.kl_divergence_ < expected.kl_divergence_ + 0.03
    if actual.n_components == 2:  # in 3-D, scikit-learn stops far from the minimum
        assert actual.kl_divergence_ > expected.kl_divergence_ - 0.03
    assert actual.embedding_.shape == expected.embedding_.shape
    assert (
        neighbor_recall(X[:200], actual.embedding_)
        > neighbor_recall(X[:200], expected.embedding_) - 0.02
    )


def test_pandas_output_keeps_the_index():
    frame = pd.DataFrame(X, index=np.arange(500) * 3)
    output = CouplingSNE(max_iter=5).set_output(transform="pandas").fit_transform(frame)
    assert list(output.columns) == ["couplingsne0", "couplingsne1"] and output.index.equals(
        frame.index
    )


@pytest.mark.parametrize("coupling", PRESETS)
def test_result_is_bitwise_equal_across_thread_counts(coupling, monkeypatch):
    monkeypatch.setattr(ivf, "MAX_EXACT_ROWS", 1000)
    rows = make_blobs(1500)[0]
    rows[::50] = rows[1]
    first, *others = (
        fit_model(rows, coupling=coupling, n_jobs=n, max_iter=30) for n in (1, 2, 5)
    )
    for other in others:
        np.testing.assert_array_equal(other.embedding_, first.embedding_)
        np.testing.assert_array_equal(
            other.transform(rows[:300] + 1), first.transform(rows[:300] + 1)
        )
        assert other.kl_divergence_ == first.kl_divergence_


@pytest.mark.parametrize("coupling", PRESETS)
def test_transform_is_accurate_and_independent_of_the_batch(coupling):
    rows, classes = make_blobs(1100)
    model = pickle.loads(pickle.dumps(fit_model(rows[:450], coupling=coupling)))
    transformed = model.transform(np.vstack([rows[450:], rows[:2], rows[450:452]]))
    classifier = KNeighborsClassifier(10).fit(model.embedding_, classes[:450])
    assert classifier.score(transformed[:650], classes[450:]) > 0.99
    for row in (0, 333):
        np.testing.assert_array_equal(
            model.transform(rows[[450 + row]])[0], transformed[row]
        )
    np.testing.assert_array_equal(transformed[650:652], model.embedding_[:2])
    np.testing.assert_array_equal(transformed[652:], transformed[:2])


@pytest.mark.parametrize("init", ["pca", "ccpca", "spectral", "random", X[:, :2]])
def test_every_init_separates_clusters(init):
    assert compute_1nn_accuracy(fit_model(init=init).embedding_, CLASSES) > 0.99


@pytest.mark.parametrize("init", ["pca", "ccpca", "spectral"])
def test_data_dependent_init_preserves_a_line(init, rng):
    line = np.linspace(0, 100, 900)[:, None] * [1, 1, 1] + rng.normal(size=(900, 3))
    assert distance_correlation(line, fit_model(line, init=init).embedding_) > 0.8


@pytest.mark.parametrize(
    ("n_components", "method"),
    [(1, "barnes_hut"), (3, "barnes_hut"), (10, "exact"), (50, "exact")],
)
def test_n_components_other_than_two(n_components, method):
    model = fit_model(n_components=n_components, method=method, max_iter=150)
    assert model.embedding_.shape == (500, n_components)
    assert compute_1nn_accuracy(model.embedding_, CLASSES) > 0.99
    assert np.isfinite(model.transform(X[:3] + 0.1)).all()


def test_precomputed_distances_give_the_same_affinities(model):
    dense = fit_model(cdist(X, X), metric="precomputed")
    from_sparse = fit_model(kneighbors_graph(X, 120, mode="distance"), metric="precomputed")
    for other in (dense, from_sparse):
        assert abs(other.affinities_ - model.affinities_).max() < 1e-5
        assert other.kl_divergence_ == pytest.approx(model.kl_divergence_, rel=0.1)
    transformed = dense.transform(cdist(X[:50] + 0.01, X))
    assert np.median(np.linalg.norm(transformed - dense.embedding_[:50], axis=1)) < 1


def test_sparse_input_matches_dense_input(model):
    other = fit_model(sparse.csr_array(X))
    assert abs(other.affinities_ - model.affinities_).max() < 1e-5
    np.testing.assert_array_equal(other.transform(X[:3]), other.embedding_[:3])


@pytest.mark.parametrize("coupling", PRESETS)
def test_graph_improves_weak_features_and_works_without_features(coupling):
    rows, classes, graph = make_sbm_dataset(450, homophily=0.97, signal=0.2)
    baseline = compute_1nn_accuracy(fit_model(rows, coupling=coupling).embedding_, classes)
    for features in (rows, None):
        embedding = fit_model(features, graph, coupling=coupling).embedding_
        assert compute_1nn_accuracy(embedding, classes) > baseline + 0.15


def test_graph_share_is_the_fraction_of_affinity_on_edges():
    # Every edge of the cycle joins two clusters, so it has no affinity from features.
    cycle = sparse.eye_array(500, k=1) + sparse.eye_array(500, k=-499)
    affinities = fit_model(graph=cycle, graph_share=0.3, max_iter=1).affinities_
    assert affinities.multiply(cycle + cycle.T).sum() / affinities.sum() == pytest.approx(
        0.3, abs=1e-4
    )


def test_graph_only_fit_sets_node_ids_and_rejects_transform():
    model = fit_model(None, [("b", "c"), ("a", "b"), ("d", "e")])
    assert model.node_ids_.tolist() == list("abcde")
    with pytest.raises(InputError, match="fitted on a graph without features"):
        model.transform(X)


def test_higher_strength_expands_clusters():
    def compute_relative_cluster_size(strength):
        embedding = fit_model(
            coupling=Coupling(layout_prior="bernoulli", strength=strength)
        ).embedding_
        return pdist(embedding[CLASSES == 0]).mean() / pdist(embedding).mean()

    assert compute_relative_cluster_size(100) > 2 * compute_relative_cluster_size(3)


def test_callback_stops_and_warm_start_resumes():
    history = []

    def record_embedding(iteration, embedding):
        history.append(embedding)
        return iteration == 80

    model = fit_model(callback=record_embedding, warm_start=True)
    assert model.n_iter_ == len(history) == 80
    np.testing.assert_array_equal(history[-1], model.embedding_)
    initial_divergence = model.kl_divergence_
    assert (
        model.set_params(callback=None, max_iter=30).fit(X).kl_divergence_
        < initial_divergence
    )


def test_min_grad_norm_stops_early():
    assert fit_model(min_grad_norm=1e-2, max_iter=5000).n_iter_ < 300


def test_n_iter_without_progress_stops_early():
    n_iters = [
        fit_model(
            X[CLASSES == 0][:40],
            coupling="umap",
            max_iter=3000,
            min_grad_norm=0,
            n_iter_without_progress=limit,
        ).n_iter_
        for limit in (0, 3000)
    ]
    assert n_iters[0] < n_iters[1] == 3000


@pytest.mark.parametrize("coupling", PRESETS)
@pytest.mark.parametrize("n_rows", [2, 3, 5])
@pytest.mark.filterwarnings("ignore:perplexity=30")
def test_very_few_rows(coupling, n_rows):
    model = fit_model(X[:n_rows], coupling=coupling)
    assert np.isfinite(model.embedding_).all() and np.median(pdist(model.embedding_)) > 0


def test_excessive_perplexity_is_reduced_with_a_warning():
    with pytest.warns(
        UserWarning, match="too large for 16 distinct rows; using 5"
    ) as caught:
        assert fit_model(X[:16]).perplexity_ == 5
    assert caught[0].filename == __file__


@pytest.mark.parametrize("coupling", [*PRESETS, Coupling(dof=100)])
def test_unclustered_data_does_not_collapse(coupling, rng):
    model = fit_model(rng.normal(size=(100, 10)), coupling=coupling)
    assert np.linalg.svdvals(model.embedding_ - model.embedding_.mean(axis=0)).min() > 1
    assert model.kl_divergence_ > 0


@pytest.mark.filterwarnings("ignore:perplexity=30")
def test_duplicate_rows_have_equal_coordinates():
    assert not fit_model(np.ones((10_000, 3))).embedding_.any()
    duplicates = X[np.arange(200) % 4]
    for model in (
        fit_model(duplicates),
        fit_model(cdist(duplicates, duplicates), metric="precomputed"),
    ):
        np.testing.assert_array_equal(
            model.embedding_, model.embedding_[np.arange(200) % 4]
        )
        assert pdist(model.embedding_[:4]).min() > 0


@pytest.mark.parametrize(
    "rows", [X * 1e-20, X * 1e20, X + 1e9, np.vstack([X, np.full(8, 1e12)])]
)
def test_recall_is_invariant_to_scale_offset_and_outliers(model, rows):
    recall = neighbor_recall(X, fit_model(rows).embedding_[:500])
    assert recall == pytest.approx(neighbor_recall(X, model.embedding_), abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"X": np.where(X[7, 1] == X, np.inf, X)},
            "X contains NaN or infinity, first at row 7, column 1",
        ),
        ({"init": np.where(X[7, 1] == X, np.nan, X)[:, :2]}, "init contains NaN.*row 7"),
        ({"init": X[:9, :2]}, "init has shape"),
        ({"init": np.zeros((500, 2))}, "All rows of init are identical"),
        ({"X": None}, "at least one"),
        ({"X": None, "graph": [(0, 1), (1, 2)], "init": "pca"}, "requires features"),
        ({"n_components": 4}, "at most 3 dimensions"),
        ({"n_components": 65, "method": "exact"}, "at most 64"),
        ({"X": np.arange(20_002.0).reshape(-1, 2), "method": "exact"}, "at most 10000"),
        ({"perplexity": [5, -1]}, "perplexity must be above 0"),
        ({"coupling": "pca"}, "coupling, unless"),
        ({"coupling": Coupling(degrees=[1, 2])}, "degrees must have 500"),
        ({"metric": "precomputed"}, "must be square"),
        ({"metric": "unknown"}, "metric"),
        (
            {"metric": "weighted", "metric_params": {"R": -np.eye(8)}},
            "positive semi-definite",
        ),
        ({"metric": lambda a, b: -1.0}, "negative, NaN or infinite"),
        ({"angle": 2}, "angle must be"),
    ],
)
def test_invalid_input_raises_a_specific_error(options, message):
    with pytest.raises(InputError, match=message):
        fit_model(**options)
