import numpy as np
import pytest
from sklearn.cluster import KMeans

from disen import Coupling, CouplingSNE
from disen.generative import layout_uncertainty

from ..helpers import make_blobs, make_sbm_dataset


@pytest.mark.parametrize(("n_columns", "perplexity"), [(2, 30), (20, 5), (20, 30)])
def test_isolation_distinguishes_spurious_from_real_clusters(rng, n_columns, perplexity):
    noise = rng.normal(size=(300, n_columns))
    clustered = noise.copy()
    clustered[:, :2] += np.array([[0, 0], [10, 0], [5, 9]])[np.arange(300) % 3]
    isolated = []
    for X in (noise, clustered):
        model = CouplingSNE(perplexity=perplexity, random_state=0).fit(X)
        labels = KMeans(3, n_init=3, random_state=0).fit_predict(model.embedding_)
        isolated.append(
            layout_uncertainty(model, labels, n_draws=6, random_state=0).isolated
        )
    assert isolated[0].max() < 0.2 and isolated[1].min() > 0.8


def test_displacement_is_larger_for_high_dimensional_noise(rng):
    models = (CouplingSNE(random_state=0).fit(rng.normal(size=(200, p))) for p in (2, 50))
    low_dimensional, high_dimensional = (
        layout_uncertainty(m, n_draws=4, random_state=0).movement for m in models
    )
    assert 0 < 3 * np.median(low_dimensional) < np.median(high_dimensional)


@pytest.mark.parametrize("coupling", ["umap", "markov", "sne", Coupling(symmetrise="none")])
def test_halves_of_one_cluster_are_not_separated(coupling):
    X, classes = make_blobs(300, n_clusters=2)
    X[1], classes[1] = X[0], classes[0]
    labels = np.where(
        classes == 0, "intact", np.where(X[:, 0] > np.median(X[classes == 1, 0]), "a", "b")
    ).astype(object)
    labels[5:8] = None, np.nan, ""
    model = CouplingSNE(coupling=coupling, random_state=0).fit(X)
    result = layout_uncertainty(model, labels, n_draws=3, random_state=0)
    assert result.clusters.tolist() == ["a", "b", "intact"]
    np.testing.assert_array_equal(result.apart, [[0, 0, 1], [0, 0, 1], [1, 1, 0]])
    np.testing.assert_array_equal(result.layouts[:, 0], result.layouts[:, 1])


def test_separation_is_robust_to_label_noise():
    X, classes = make_blobs(400, n_clusters=2)
    classes[:16] = 1 - classes[:16]
    model = CouplingSNE(random_state=0).fit(X)
    assert layout_uncertainty(model, classes, n_draws=3, random_state=0).isolated.min() == 1


def test_reproducible_across_n_jobs_and_model_is_unmodified():
    model = CouplingSNE(random_state=0, n_jobs=1).fit(None, graph=make_sbm_dataset()[2])
    embedding, affinities = model.embedding_.copy(), model.affinities_.toarray()
    first = layout_uncertainty(model, n_draws=2, random_state=0)
    second = layout_uncertainty(model.set_params(n_jobs=2), n_draws=2, random_state=0)
    np.testing.assert_array_equal(first.layouts, second.layouts)
    np.testing.assert_array_equal(model.embedding_, embedding)
    np.testing.assert_array_equal(model.affinities_.toarray(), affinities)


def test_constant_rows_have_no_displacement_or_separation():
    model = CouplingSNE(perplexity="auto").fit(np.ones((6, 2)))
    result = layout_uncertainty(model, [0, 0, 0, 1, 1, 1], n_draws=2)
    assert not result.movement.any() and not result.apart.any()
    with pytest.raises(ValueError, match=r"must have shape \(6,\)"):
        layout_uncertainty(model, [0, 1])
    with pytest.raises(ValueError, match="must contain 2 to"):
        layout_uncertainty(model, [0, 0, 0, -1, -1, -1])
