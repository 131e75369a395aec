"""Unknown cells, batches, and the outputs of the AnnData calls."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import disen
from disen.expression.batches import align_batches
from disen.expression.discriminant import Discriminant
from disen.expression.weights import compute_gene_weights

from ..helpers import compute_1nn_accuracy
from .simulation import (
    SHORT_FIT_OPTIONS,
    get_predicted_types,
    make_cells,
    normalize_total,
    simulate_cells,
    simulate_related_types,
)

THREE_TYPES, FOUR_TYPES = np.arange(240) % 3, np.arange(160) % 4


def annotate(call, reference, query, **options):
    """Return the query's cells after `transfer_labels` or `spread_labels`."""
    if call == "transfer":
        disen.anndata.transfer_labels(
            reference, query, "type", **SHORT_FIT_OPTIONS | options
        )
        return query
    cells = pytest.importorskip("anndata").concat([reference, query])
    cells.obs["given"] = cells.obs["type"].iloc[: len(reference)]
    disen.anndata.spread_labels(
        cells, "given", key_added="type_predicted", **SHORT_FIT_OPTIONS | options
    )
    return cells[len(reference) :].copy()


parametrize_calls = pytest.mark.parametrize("call", ["transfer", "spread"])


@parametrize_calls
def test_new_type_and_empty_cell_are_unknown(call, tmp_path):
    query = simulate_cells(FOUR_TYPES, 2, "b")
    query.X[0] = 0
    query = annotate(call, simulate_cells(THREE_TYPES, 1), query)
    labels, is_new = get_predicted_types(query), FOUR_TYPES == 3
    assert labels[0] == "unknown" and np.mean(labels[is_new] == "unknown") > 0.9
    assert np.mean((labels == query.obs["type"])[~is_new]) > 0.88
    assert query.obs["type_predicted_novelty"][is_new].median() > 0.95
    assert query.obs["type_predicted_confidence"][is_new].median() < 0.5
    probabilities = query.obsm["type_predicted_probabilities"]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    is_known = labels != "unknown"
    assert np.all(probabilities.idxmax(axis=1)[is_known] == labels[is_known])
    query.write_h5ad(tmp_path / "query.h5ad")


@parametrize_calls
def test_batches_are_aligned_without_merging_an_exclusive_type(call):
    query = simulate_cells(FOUR_TYPES, 2, "b", batch_effect=0.7)
    query = annotate(call, simulate_cells(THREE_TYPES, 1), query, batch_key="batch")
    labels, is_new = get_predicted_types(query), FOUR_TYPES == 3
    assert np.mean((labels == query.obs["type"])[~is_new]) > 0.88
    assert np.mean(labels[is_new] == "unknown") > 0.7


@parametrize_calls
@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_single_type_query(call, batch_key):
    reference = simulate_cells(THREE_TYPES, 1)
    for type_index, expected in (1, "B"), (3, "unknown"):
        query = simulate_cells(np.full(120, type_index), 2, "b", batch_effect=0.1)
        query = annotate(call, reference, query, batch_key=batch_key)
        assert np.mean(get_predicted_types(query) == expected) > 0.85


@parametrize_calls
@pytest.mark.parametrize("seed", range(5))
def test_skewed_query_of_a_type_with_a_close_relative(call, seed):
    """No step may move this query onto the relative, which is six times as common."""
    reference_types = np.repeat([0, 1, 2, 3], [120, 60, 20, 60])
    reference = make_cells(simulate_related_types(reference_types, seed), reference_types)
    types = np.repeat([2, 0, 1, 3], [100] + 3 * [4 * (seed % 2)])
    query = make_cells(simulate_related_types(types, seed + 10, 0.3), types, "b")
    batch_key = "batch" if seed >= 2 else None
    query = annotate(call, reference, query, batch_key=batch_key, random_state=seed)
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.9


@parametrize_calls
def test_neighbors_reveal_a_new_type_within_the_noise_of_its_relative(call):
    reference_types, types = np.repeat([0, 1, 3], 100), np.repeat([0, 1, 2, 3], 70)
    reference = make_cells(simulate_related_types(reference_types, 1), reference_types)
    query = make_cells(simulate_related_types(types, 2), types, "b")
    is_unknown = get_predicted_types(annotate(call, reference, query)) == "unknown"
    assert is_unknown[types == 2].mean() > 0.8 and is_unknown[types != 2].mean() < 0.1
    if call == "transfer":
        query = annotate(call, reference, query, pool_cells=False)
        assert np.mean(get_predicted_types(query)[types == 2] == "unknown") < 0.5


@parametrize_calls
def test_new_relative_is_unknown_despite_a_protocol_effect(call):
    reference_types, types = np.repeat([0, 1, 3], 100), np.repeat([0, 1, 2, 3], 70)
    reference = make_cells(simulate_related_types(reference_types, 1), reference_types)
    rates = []
    for seed in range(2, 6):
        query = make_cells(simulate_related_types(types, seed, 0.3), types, "b")
        is_unknown = get_predicted_types(annotate(call, reference, query)) == "unknown"
        rates.append([is_unknown[types == 2].mean(), is_unknown[types != 2].mean()])
    new_rate, known_rate = np.mean(rates, axis=0)
    assert new_rate > 0.7 and known_rate < 0.05


def test_type_with_its_own_batch_effect_is_known(rng):
    """In a joint PCA, no affine map explains the offsets, which are alike in size."""
    types = np.repeat([0, 1, 2, 3], [150, 60, 120, 120])
    reference, query = (make_cells(np.ones((450, 1)), types, name) for name in "ab")
    offsets = np.zeros((4, 30))
    offsets[:, 10], offsets[1, 10:12] = 3, [2, 3]
    for cells, shift in (reference, 0), (query, offsets[types]):
        cells.obsm["X_rep"] = 12 * np.eye(4, 30)[types] + rng.normal(size=(450, 30)) + shift
    query = annotate("transfer", reference, query, use_rep="X_rep")
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.97


@parametrize_calls
def test_sorted_subtype_keeps_the_label_of_its_class(call):
    """The query is ten times as rich in the subtype as the reference's class is."""
    types = np.repeat([0, 2, 1, 3], [180, 20, 60, 60])
    reference = make_cells(simulate_related_types(types, 1), np.where(types == 2, 0, types))
    query = make_cells(simulate_related_types(np.full(120, 2), 2), np.zeros(120, int), "b")
    assert np.mean(get_predicted_types(annotate(call, reference, query)) == "T") > 0.95


def test_discriminant_ignores_the_direction_of_a_batch_effect(rng):
    """Features 0 and 1 separate the classes, and the batch is shifted along feature 1."""
    classes = np.arange(400) % 2
    reference, query = rng.normal(size=(2, 400, 30))
    for points in reference, query:
        points[:, :2] += 4 * classes[:, None] - 2
    query[:, 1] += 5
    uniform, fitted = np.full((400, 2), 0.5), Discriminant.fit(reference, classes)
    before = fitted.combine_probabilities(query, uniform)
    adapted = fitted.add_batch(query, np.eye(2)[classes])
    after = adapted.combine_probabilities(query, uniform)
    assert np.mean(before.argmax(axis=1) == classes) < 0.8
    assert np.mean(after.argmax(axis=1) == classes) > 0.85


def test_two_labels_per_type_are_enough_for_confident_labels():
    query = annotate(
        "spread", simulate_cells(THREE_TYPES[:6], 1), simulate_cells(THREE_TYPES, 2, "b")
    )
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.9


def test_known_types_in_few_dimensions_are_not_novel(rng):
    types = np.arange(700) % 4
    cells = make_cells(np.ones((700, 1)), types)
    cells.obsm["X_rep"] = 6 * np.eye(4, 3)[types] + rng.normal(size=(700, 3))
    query = annotate("spread", cells[:100].copy(), cells[100:].copy(), use_rep="X_rep")
    assert np.mean(query.obs["type_predicted_novelty"] > 0.99) < 0.02


def test_gene_weights_favor_the_markers_of_close_relatives(rng):
    """Gene 0 alone separates classes 0 and 1, and 30 stronger markers separate class 2."""
    classes = np.arange(600) % 3
    X = rng.normal(size=(600, 60))
    X[:, 0] += 2 * (classes == 1)
    X[:, 1:31] += 4 * (classes == 2)[:, None]
    weights = compute_gene_weights(X, classes)
    assert weights[0] > 2 * weights[1:31].max() and weights[31:].min() > 0


@parametrize_calls
def test_shallow_query_with_a_batch_effect_is_not_novel(call):
    query = simulate_cells(THREE_TYPES, 2, "b", batch_effect=0.2)
    query.X = np.random.default_rng(0).binomial(query.X.astype(int), 0.25)
    query = annotate(call, simulate_cells(THREE_TYPES, 1), query)
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.95


def test_without_pooling_a_cell_does_not_depend_on_the_query():
    reference, query = simulate_cells(THREE_TYPES, 1), simulate_cells(FOUR_TYPES, 2, "b")
    part = annotate("transfer", reference, query[:7].copy(), pool_cells=False)
    whole = annotate("transfer", reference, query, pool_cells=False)
    pd.testing.assert_frame_equal(part.obs, whole.obs[:7], atol=1e-4)


@parametrize_calls
@pytest.mark.parametrize("case", ["sparse", "duplicates", "two labels", "one cell"])
def test_degenerate_representations_give_finite_results(call, case, rng):
    size, query_size = (
        (2 if case == "two labels" else 30),
        (1 if case == "one cell" else 30),
    )
    types = np.arange(size + query_size) % 2
    X = np.eye(2, 3)[types] + (case != "duplicates") * 0.05 * rng.random((len(types), 3))
    cells = make_cells(X, types)
    cells.obsm["X_rep"] = sparse.csr_array(X) if case == "sparse" else X
    reference, query = cells[:size].copy(), cells[size:].copy()
    query = annotate(call, reference, query, use_rep="X_rep", min_confidence=0)
    assert np.isfinite(query.obs["type_predicted_novelty"]).all()
    np.testing.assert_allclose(query.obsm["type_predicted_probabilities"].sum(axis=1), 1)
    np.testing.assert_array_equal(get_predicted_types(query), query.obs["type"])


def test_annotation_does_not_depend_on_the_thread_count():
    reference, query = (
        simulate_cells(THREE_TYPES, 1),
        simulate_cells(FOUR_TYPES, 2, "b", 0.3),
    )
    first, second = (
        annotate("spread", reference, query, batch_key="batch", n_jobs=n_jobs)
        for n_jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(first.obs, second.obs, check_exact=True)


def test_graph_network_can_be_requested():
    cells = simulate_cells(THREE_TYPES, 1)
    model = disen.anndata.spread_labels(
        cells, "type", network="gcn", max_iter=20, verbose=False
    )
    assert model.chosen_["n_layers"] > 0


def test_alignment_removes_an_offset_but_not_from_a_single_class(rng):
    classes = np.concatenate([np.arange(400) % 4, np.full(100, 1)])
    batches = np.repeat([0, 1, 2], [200, 200, 100])
    clean = 8 * np.eye(4, 10)[classes] + rng.normal(size=(500, 10))
    X = clean + (batches > 0)[:, None] * rng.normal(0, 3, 10)
    aligned = align_batches(X, batches, np.where(batches == 0, classes, -1), 0)
    assert np.abs(aligned - clean)[:400].max() < 0.6 < np.abs(X - clean).max() / 5
    np.testing.assert_allclose(aligned[400:], X[400:], atol=1e-5)


def test_clusters_vote():
    query = simulate_cells(FOUR_TYPES, 2, "b")
    query.obs["cluster"] = FOUR_TYPES
    query.obs.loc["b0", "cluster"] = 1
    query.X[4] = 0
    annotate("transfer", simulate_cells(THREE_TYPES, 1), query, cluster_key="cluster")
    expected = np.array(["T", "B", "NK", "unknown"])[query.obs["cluster"]]
    expected[4] = "unknown"
    np.testing.assert_array_equal(get_predicted_types(query), expected)


def test_saved_classifier_names_types_and_their_genes(tmp_path):
    reference = simulate_cells(THREE_TYPES, 1)
    model = disen.anndata.transfer_labels(
        reference, reference.copy(), "type", **SHORT_FIT_OPTIONS
    )
    disen.save(model, tmp_path / "model.npz")
    model = disen.load(tmp_path / "model.npz")
    assert list(model.classes_) == ["B", "NK", "T"]
    assert set(model.gene_names_) <= set(reference.var_names)
    genes = disen.anndata.explain(model, n_genes=5)
    for index, name in enumerate(["T", "B", "NK"]):
        assert {int(gene[1:]) // 25 for gene in genes[name]} == {index}


def test_project_embeds_new_cells_by_their_type(tmp_path):
    reference, query = simulate_cells(THREE_TYPES, 1), simulate_cells(THREE_TYPES[:60], 2)
    disen.save(disen.anndata.embed(reference, verbose=False), tmp_path / "layout.npz")
    query.X = np.log2(1 + normalize_total(query.X))
    query = query[:, ::-1].copy()
    disen.anndata.project(disen.load(tmp_path / "layout.npz"), query, verbose=False)
    nearest = KNeighborsClassifier(3).fit(reference.obsm["X_disen"], THREE_TYPES)
    assert nearest.score(query.obsm["X_disen"], THREE_TYPES[:60]) > 0.95
    with pytest.raises(TypeError, match=r"result of disen\.anndata\.embed"):
        disen.anndata.project(disen.CouplingSNE(), query)


def test_embed_mixes_batches():
    batches = [
        simulate_cells(THREE_TYPES[:120], seed, name, 0.6)
        for seed, name in [(1, "a"), (2, "b")]
    ]
    cells = pytest.importorskip("anndata").concat(batches)
    batch, types = np.repeat([0, 1], 120), np.tile(THREE_TYPES[:120], 2)
    disen.anndata.embed(cells, max_iter=250, verbose=False)
    assert compute_1nn_accuracy(cells.obsm["X_disen"], batch) > 0.95
    disen.anndata.embed(cells, batch_key="batch", max_iter=250, verbose=False)
    assert compute_1nn_accuracy(cells.obsm["X_disen"], batch) < 0.75
    assert compute_1nn_accuracy(cells.obsm["X_disen"], types) > 0.95
    cells.obs.loc["a0", "batch"] = None
    with pytest.raises(ValueError, match="missing for 1 cell"):
        disen.anndata.embed(cells, batch_key="batch")


def test_default_representation_is_the_one_behind_the_graph(rng):
    cells = simulate_cells(THREE_TYPES, 1)
    cells.obsm["X_pca"], cells.obsm["X_scvi"] = rng.normal(size=(2, 240, 5))
    cells.obsp["connectivities"] = kneighbors_graph(cells.obsm["X_scvi"], 5)
    cells.uns["neighbors"] = {"params": {"use_rep": "X_scvi"}}
    disen.anndata.embed(cells, max_iter=5, verbose=False)
    summary = cells.uns["disen"]["X_disen"]
    assert "obsm['X_scvi']" in summary and "neighbor graph" in summary


def test_components_without_loadings_must_come_from_one_pca():
    reference, query = simulate_cells(THREE_TYPES, 1), simulate_cells(THREE_TYPES, 2)
    X = np.log1p(normalize_total(np.vstack([reference.X, query.X])))
    reference.obsm["X_pca"], query.obsm["X_pca"] = np.split(PCA(10).fit_transform(X), 2)
    annotate("transfer", reference, query, use_rep="X_pca")
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.88
    for cells, part in zip((reference, query), np.split(X, 2), strict=True):
        cells.obsm["X_pca"] = PCA(10).fit_transform(part)
    with pytest.raises(ValueError, match='use_rep="X"'):
        annotate("transfer", reference, query, use_rep="X_pca")
