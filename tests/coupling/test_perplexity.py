import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.neighbors import kneighbors_graph

from disen import CouplingSNE
from disen.coupling.model import PRESETS
from disen.generative import coupling_score
from disen.metrics import neighbor_recall

from ..helpers import compute_1nn_accuracy, make_blobs, make_sbm_dataset


def fit_auto_perplexity(X, graph=None, **options):
    return CouplingSNE(perplexity="auto", random_state=0, **options).fit(X, graph=graph)


def make_small_clusters(n_features=20):
    return datasets.make_blobs([8] * 40, n_features, random_state=1)[0]


@pytest.mark.parametrize("n_features", [5, 40])
def test_selection_increases_with_cluster_size(n_features):
    small = fit_auto_perplexity(make_small_clusters(n_features), max_iter=1).perplexity_
    large = fit_auto_perplexity(
        datasets.make_blobs([300] * 3, n_features, random_state=1)[0], max_iter=1
    )
    assert small <= 12 and large.perplexity_ >= 3 * small


def test_selection_is_close_to_the_best_of_a_grid():
    X = datasets.make_swiss_roll(400, random_state=0)[0]

    def compute_mean_recall(perplexity):
        embedding = CouplingSNE(perplexity=perplexity, random_state=0).fit_transform(X)
        return (neighbor_recall(X, embedding, 10) + neighbor_recall(X, embedding, 40)) / 2

    assert (
        compute_mean_recall("auto") > max(map(compute_mean_recall, [5, 15, 30, 90])) - 0.02
    )


def test_selection_maximizes_the_score_and_is_reproducible():
    X, _ = make_blobs(250)
    model = fit_auto_perplexity(X, n_jobs=2)
    assert model.perplexity_ == model.perplexities_[model.perplexity_scores_.argmax()]
    np.testing.assert_array_equal(
        fit_auto_perplexity(X, n_jobs=1).perplexity_scores_, model.perplexity_scores_
    )
    embedding = model.embedding_
    model.set_params(perplexity=model.perplexity_).fit(X)
    np.testing.assert_array_equal(model.embedding_, embedding)
    assert model.perplexity_scores_ is None


@pytest.mark.parametrize("coupling", PRESETS)
def test_every_coupling_supports_the_search(coupling):
    X, classes = make_blobs(200)
    model = fit_auto_perplexity(X, coupling=coupling, max_iter=150)
    assert (
        model.perplexity_ >= 15 and compute_1nn_accuracy(model.embedding_, classes) > 0.95
    )
    assert compute_1nn_accuracy(model.transform(X + 0.01), classes) > 0.95
    if coupling != "umap":  # its affinities stay within these clusters at any n_neighbors
        assert (
            fit_auto_perplexity(
                make_small_clusters(), coupling=coupling, max_iter=1
            ).perplexity_
            <= 12
        )


@pytest.mark.parametrize(
    ("convert_input", "options"),
    [
        (sparse.csr_array, {}),
        (lambda X: np.repeat(X, 5, axis=0), {}),
        (lambda X: 1e20 * X, {"metric": "manhattan"}),
        (lambda X: np.vstack([X, 1e12 + X[:1]]), {"metric": "cosine"}),
        (lambda X: X, {"method": "exact", "n_components": 4}),
        (lambda X: cdist(X, X), {"metric": "precomputed"}),
        (lambda X: kneighbors_graph(X, 40, mode="distance"), {"metric": "precomputed"}),
    ],
)
def test_every_input_format_selects_a_low_perplexity_for_small_clusters(
    convert_input, options
):
    model = fit_auto_perplexity(convert_input(make_small_clusters()), max_iter=1, **options)
    assert model.perplexity_ == 8 and np.isfinite(model.perplexity_scores_).all()


def test_tied_distances_are_not_cluster_boundaries():
    lattice = np.indices((18, 18)).reshape(2, -1).T
    assert fit_auto_perplexity(lattice, max_iter=1).perplexity_scores_.min() > 0.5


def test_search_runs_with_a_graph_only_if_there_are_features():
    X, _, graph = make_sbm_dataset()
    assert len(fit_auto_perplexity(X, graph, max_iter=1).perplexity_scores_) == 5
    assert fit_auto_perplexity(None, graph, max_iter=1).perplexity_scores_ is None


@pytest.mark.parametrize("n_rows", [2, 5, 26, 40])
def test_few_rows_give_no_warning(rng, n_rows):
    model = fit_auto_perplexity(rng.normal(size=(n_rows, 3)))
    assert (
        1 <= model.perplexity_ <= max(n_rows / 3, 1) and np.isfinite(model.embedding_).all()
    )
    assert not fit_auto_perplexity(np.ones((n_rows, 3))).embedding_.any()


def test_warm_start_reuses_the_selection():
    model = fit_auto_perplexity(make_small_clusters(), warm_start=True, max_iter=60)
    scores = model.perplexity_scores_
    assert (
        model.fit(make_small_clusters()).perplexity_scores_ is scores
        and model.perplexity_ == 8
    )


def test_coupling_score_range_and_ranking(rng):
    plane = rng.normal(size=(300, 2))
    assert coupling_score(plane, 1e9 * plane[:, ::-1]) == pytest.approx(1, abs=1e-3)
    assert coupling_score(plane, rng.permutation(plane)) < 0.15
    X, _ = make_blobs(300)
    tsne, sne = (
        CouplingSNE(coupling=c, random_state=0).fit_transform(X) for c in ("tsne", "sne")
    )
    assert coupling_score(X, tsne) > coupling_score(X, sne)
    precomputed_score = coupling_score(cdist(X, X), tsne, metric="precomputed")
    assert precomputed_score == pytest.approx(coupling_score(X, tsne), abs=1e-3)
