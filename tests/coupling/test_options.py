"""The edge priors from labels and batches, and the density term."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from disen import Coupling, CouplingSNE
from disen._utils.errors import InputError
from disen.coupling.density import DensityTarget
from disen.coupling.edge_priors import LabelPrior
from disen.coupling.model import PRESETS
from disen.coupling.objective import build_objective, to_padded_embedding

from ..helpers import (
    assert_gradient,
    compute_1nn_accuracy,
    make_blobs,
    make_sbm_dataset,
    mask_labels,
)

X, CLASSES = make_blobs(240)


def fit_model(X=X, y=None, graph=None, batch=None, **options):
    options = {"random_state": 0, "max_iter": 150, "perplexity": 15} | options
    return CouplingSNE(**options).fit(X, y, graph=graph, batch=batch)


def compute_agreement(embedding, groups):
    """Return, per point, the fraction of its 10 nearest neighbors in its own group."""
    neighbors = NearestNeighbors(n_neighbors=10).fit(embedding).kneighbors()[1]
    return np.mean(groups[neighbors] == groups[:, None], axis=1)


def make_batches(counts, shift, n_columns=10, seed=0):
    """Return (X, types, batches) with counts[batch][type] rows, and shifted batches."""
    rng, counts = np.random.default_rng(seed), np.array(counts)
    batches, types = (np.repeat(axis, counts.ravel()) for axis in np.indices(counts.shape))
    centers = 4 * rng.normal(size=(counts.shape[1], n_columns))
    shifts = shift * rng.normal(size=(len(counts), n_columns))
    rows = centers[types] + shifts[batches] + rng.normal(size=(len(types), n_columns))
    return rows, types, batches


@pytest.mark.parametrize("n_dims", [2, 3])
@pytest.mark.parametrize("coupling", PRESETS)
def test_gradient_with_all_options_matches_finite_differences(
    float64, rng, coupling, n_dims
):
    rows, groups = rng.normal(size=(30, 5)), np.arange(30)
    affinities = fit_model(
        rows,
        groups % 3,
        batch=groups % 2,
        coupling=coupling,
        perplexity=6,
        target_weight=0.5,
        max_iter=1,
    ).affinities_
    target = DensityTarget(rng.normal(size=30), 2.0)
    target.log_radii[:] -= target.log_radii.mean()
    objective, plain = (
        build_objective(PRESETS[coupling], affinities, n_dims, 0, 2, None, density_target)
        for density_target in (target, None)
    )
    embedding = to_padded_embedding(rng.normal(size=(30, n_dims)))
    gradient = objective.compute_gradient(embedding).copy()
    assert np.abs(gradient - plain.compute_gradient(embedding)).max() > 0.01
    mask = np.arange(embedding.shape[1]) < n_dims
    assert_gradient(objective.compute_value, embedding, gradient, rng, mask)


@pytest.mark.parametrize("coupling", PRESETS)
def test_density_weight_preserves_local_radii(coupling, rng):
    noise = rng.normal(size=(360, 8)) * np.array([0.25, 0.5, 1.0])[np.arange(360) % 3, None]
    rows = noise + 10 * np.eye(8)[np.arange(360) % 3]
    embedding = fit_model(rows, coupling=coupling, density_weight=1).embedding_
    radii = [
        NearestNeighbors(n_neighbors=15).fit(points).kneighbors()[0].mean(axis=1)
        for points in (rows, embedding)
    ]
    assert spearmanr(*radii).statistic > 0.8
    assert compute_1nn_accuracy(embedding, np.arange(360) % 3) > 0.95


@pytest.mark.parametrize("coupling", PRESETS)
def test_labels_separate_classes_and_transform_generalizes(coupling):
    rows, classes, _ = make_sbm_dataset(600, signal=0.5)
    fitted, new = slice(360), slice(360, None)
    model = fit_model(rows[fitted], classes[fitted], coupling=coupling, target_weight=0.5)
    unsupervised = fit_model(rows[fitted], coupling=coupling)
    assert compute_1nn_accuracy(unsupervised.embedding_, classes[fitted]) < 0.85
    assert compute_1nn_accuracy(model.embedding_, classes[fitted]) > 0.97
    accuracy, expected = (
        KNeighborsClassifier(10).fit(train, classes[fitted]).score(test, classes[new])
        for train, test in [
            (model.embedding_, model.transform(rows[new])),
            (rows[fitted], rows[new]),
        ]
    )
    assert accuracy > expected - 0.06


def test_label_prior_scales_only_edges_between_different_labels(rng):
    rows, y = rng.normal(size=(60, 4)), np.arange(60) % 3
    directed = {"coupling": Coupling(symmetrise="none"), "max_iter": 1}
    plain = fit_model(rows, y, **directed).affinities_.toarray()
    is_conflict = y[:, None] != y
    expected = plain * np.where(is_conflict, np.exp(-5), 1)
    actual = fit_model(rows, y, target_weight=0.5, **directed).affinities_.toarray()
    np.testing.assert_allclose(
        actual, expected / expected.sum(axis=1, keepdims=True), atol=1e-6
    )


def test_labels_propagate_only_within_clusters_that_have_them(rng):
    classes = np.arange(450) % 3
    rows = rng.normal(size=(450, 5)) + 8 * np.eye(3, 5)[classes]
    y = np.where((np.arange(450) < 45) & (classes < 2), classes, -1)
    conditional = fit_model(rows, max_iter=1).affinities_
    prior = LabelPrior(y, 0.5).propagate_labels(conditional)
    assert np.mean(prior.labels == np.where(classes < 2, classes, -1)) > 0.95
    assert np.all(prior.labels[classes == 2] == -1)
    unlabeled = np.flatnonzero(classes == 2)
    reweighted = prior.reweight_affinities(conditional, prior.labels)
    assert abs(reweighted - conditional)[unlabeled].max() < 1e-6


def test_a_tenth_of_the_labels_improves_the_transform():
    rows, digits = load_digits(return_X_y=True)
    rows += np.random.default_rng(0).normal(scale=4, size=rows.shape)
    y = mask_labels(digits[:1000], np.arange(100))

    def compute_accuracy(target_weight):
        model = fit_model(rows[:1000], y, target_weight=target_weight)
        classifier = KNeighborsClassifier(5).fit(model.embedding_[:100], y[:100])
        return classifier.score(model.transform(rows[1000:]), digits[1000:])

    assert compute_accuracy(0.5) > compute_accuracy(0) + 0.02


def test_labels_apply_to_a_graph_without_features():
    _, classes, graph = make_sbm_dataset(240, homophily=0.6)
    y = mask_labels(classes, np.arange(230))
    model = fit_model(None, y, graph, target_weight=1)
    assert compute_1nn_accuracy(model.embedding_, classes) > 0.9


def test_inactive_options_do_not_change_the_result():
    expected = fit_model(max_iter=10).embedding_
    model = fit_model(y="not labels", batch=np.zeros(240), max_iter=10)
    np.testing.assert_array_equal(model.embedding_, expected)


@pytest.mark.parametrize("argument", ["y", "batch"])
def test_identical_rows_in_different_groups_are_separate_points(argument):
    groups = {argument: np.repeat(["a", "b", "b"], 80)}
    model = fit_model(np.tile(X[:80], (3, 1)), target_weight=0.5, max_iter=10, **groups)
    expected = np.concatenate([np.arange(160), np.arange(80, 160)])
    np.testing.assert_array_equal(model.distinct_index_, expected)


def test_labels_and_batches_are_matched_by_id(rng):
    ids, order = [f"cell{i}" for i in range(240)], rng.permutation(240)
    y, batch = pd.Series(CLASSES, ids), pd.Series(np.arange(240) % 3, ids)
    options = {"X": pd.DataFrame(X, ids), "target_weight": 0.5, "max_iter": 10}
    np.testing.assert_array_equal(
        fit_model(y=y.iloc[order], batch=batch.iloc[order[::-1]], **options).embedding_,
        fit_model(y=y, batch=batch, **options).embedding_,
    )


@pytest.mark.parametrize("coupling", ["tsne", "umap"])
@pytest.mark.parametrize("shift", [1, 8])
@pytest.mark.parametrize(
    "counts",
    [
        [[70, 70, 70, 0], [70, 70, 70, 20]],
        [[70, 70, 60, 0], [70, 70, 0, 60]],
        [[150, 30, 60], [30, 150, 60]],
    ],
)
def test_batches_mix_and_exclusive_types_stay_separate(counts, shift, coupling):
    rows, types, batches = make_batches(counts, shift)
    assert compute_agreement(rows, batches).mean() > 0.9
    embedding = fit_model(rows, batch=batches, coupling=coupling).embedding_
    is_shared = np.all(counts, axis=0)[types]
    assert compute_agreement(embedding, batches)[is_shared].mean() < 0.78
    for cell_type in np.unique(types):
        assert compute_agreement(embedding, types)[types == cell_type].mean() > 0.98


@pytest.mark.parametrize("is_same_type", [False, True])
def test_distant_single_cluster_batches_merge_only_if_their_shapes_match(rng, is_same_type):
    batches, scales = np.arange(400) % 2, np.geomspace(2, 0.5, 10)
    rows = (
        rng.normal(size=(400, 10))
        * np.array([scales, scales if is_same_type else scales[::-1]])[batches]
    )
    embedding = fit_model(rows + 5 * batches[:, None], batch=batches).embedding_
    agreement = compute_agreement(embedding, batches).mean()
    assert agreement < 0.65 if is_same_type else agreement > 0.99


def test_batch_without_a_shared_type_stays_separate():
    rows, types, batches = make_batches([[80, 80, 0], [0, 0, 80]], shift=0.5)
    embedding = fit_model(rows, batch=batches).embedding_
    assert compute_agreement(embedding, types).mean() > 0.99


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (sparse.csr_array, {}),
        (np.asarray, {"metric": "cosine", "perplexity": "auto"}),
        (np.asarray, {"metric": "manhattan"}),
        (lambda rows: cdist(rows, rows), {"metric": "precomputed"}),
        (np.asarray, {"method": "exact"}),
    ],
)
def test_batches_mix_under_other_metrics(convert, options):
    rows, types, batches = make_batches([[60, 60, 60]] * 2, shift=0.5)
    plain, model = (
        fit_model(convert(rows), batch=batch, **options) for batch in (None, batches)
    )
    assert (
        compute_agreement(model.embedding_, batches).mean()
        < compute_agreement(plain.embedding_, batches).mean() - 0.05
    )
    assert compute_agreement(model.embedding_, types).mean() > 0.98


def test_transform_finds_the_type_in_a_layout_with_batches():
    rows, types, batches = make_batches([[80, 80, 80]] * 2, shift=2)
    model = fit_model(rows[::2], batch=batches[::2])
    classifier = KNeighborsClassifier().fit(model.embedding_, types[::2])
    assert classifier.score(model.transform(rows[1::2]), types[1::2]) > 0.99


@pytest.mark.filterwarnings("ignore:perplexity=15")
@pytest.mark.parametrize("rows", [X[:2], X[:7], np.ones((7, 3)), X[:40, :1].round()])
def test_options_accept_degenerate_rows(rows):
    groups = np.arange(len(rows)) == 0
    model = fit_model(rows, groups, batch=groups, target_weight=1, density_weight=1)
    assert np.isfinite(model.embedding_).all()


def test_options_are_bitwise_equal_across_thread_counts():
    rows, types, batches = make_batches([[200, 200]] * 2, shift=1)
    options = {"target_weight": 0.3, "density_weight": 1, "max_iter": 30}
    first, second = (
        fit_model(rows, types, batch=batches, n_jobs=n, **options) for n in (1, 3)
    )
    np.testing.assert_array_equal(first.embedding_, second.embedding_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_weight": 2}, "target_weight must be"),
        ({"density_weight": -1}, "density_weight must be"),
        ({"target_weight": 0.5, "y": CLASSES[:9]}, "y must have one value for each"),
        ({"target_weight": 0.5, "y": X[:, 0]}, "continuous"),
        ({"batch": "donor"}, "batch must have one value for each"),
        ({"batch": X[:, 0]}, "240 distinct values"),
        ({"batch": ["a", "b", None] * 80}, "missing at row 2"),
        ({"batch": np.where(CLASSES == 3, np.nan, 1)}, "missing at row 3"),
        ({"X": None, "graph": [(0, 1)], "batch": [0, 1]}, "requires features"),
        ({"X": None, "graph": [(0, 1)], "density_weight": 1}, "requires features"),
    ],
)
def test_invalid_options_raise_a_specific_error(options, message):
    with pytest.raises(InputError, match=message):
        fit_model(**options)
