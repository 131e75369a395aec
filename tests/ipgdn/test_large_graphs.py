"""Sampling, memory-mapped input and checkpoints."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from disen import IPGDNClassifier
from disen.graph import Graph, check_graph
from disen.graph.sampling import NeighborSampler
from disen.ipgdn import fitting
from disen.nn.data import GraphData
from disen.nn.features import Features
from disen.preprocessing import chunks
from disen.training import checkpoint, loaders
from disen.training.subgraph import MAX_SAMPLED_DEGREE, Subgraph

from ..helpers import make_random_graph, make_sbm_dataset, mask_labels, seeds


@pytest.fixture(scope="module")
def dataset():
    X, classes, graph = make_sbm_dataset(3000, homophily=0.8, signal=0.25)
    y, y_val = (
        mask_labels(classes, np.arange(300)),
        mask_labels(classes, np.arange(300, 600)),
    )
    return X, y, graph, y_val, classes


@given(seeds, st.integers(1, 200), st.floats(0, 6), st.integers(0, 3))
def test_k_hop_nodes_and_subgraphs_match_scipy(simd_target, seed, n, degree, n_hops):
    rng = np.random.default_rng(seed)
    graph, seed_nodes = make_random_graph(rng, n, degree), rng.integers(0, n, 3)
    hops = sparse.csgraph.dijkstra(
        graph, indices=seed_nodes, unweighted=True, min_only=True
    )
    nodes = NeighborSampler(graph).get_k_hop_nodes(seed_nodes, n_hops)
    np.testing.assert_array_equal(nodes, np.flatnonzero(hops <= n_hops))
    subgraph, edges = NeighborSampler(graph).induce_subgraph(nodes)
    np.testing.assert_allclose(subgraph.toarray(), graph[nodes][:, nodes].toarray(), 1e-6)
    np.testing.assert_array_equal(graph.indices[edges], nodes[subgraph.indices])


@pytest.mark.parametrize(("max_nodes", "n_nodes"), [(0, 7), (14, 7), (15, 15), (999, 31)])
def test_k_hop_nodes_omit_a_hop_that_exceeds_max_nodes(max_nodes, n_nodes):
    children = np.arange(1, 63)
    tree = check_graph(np.column_stack([children, (children - 1) // 2]), 63).adjacency
    assert (
        len(NeighborSampler(tree).get_k_hop_nodes(np.array([0]), 4, max_nodes)) == n_nodes
    )


def test_sample_respects_max_nodes_and_is_uniform():
    star = NeighborSampler(
        check_graph([(0, leaf) for leaf in range(1, 101)], 101).adjacency
    )
    samples = [
        star.sample_neighborhood(np.array([0]), 1, 11, seed)[0] for seed in range(2000)
    ]
    assert {len(sample) for sample in samples} == {11}
    assert np.bincount(np.concatenate(samples))[1:] == pytest.approx(200, abs=60)


@given(seeds, st.sampled_from(["none", "asymmetric", "self-loop", "zero"]))
def test_only_a_canonical_matrix_shares_memory(seed, defect):
    rng = np.random.default_rng(seed)
    graph = make_random_graph(rng, 40, 8, weighted=False).astype(np.float32)
    entry_index = rng.integers(graph.nnz)
    if defect in ("asymmetric", "zero"):
        graph.data[entry_index] = 0
    if defect == "asymmetric":
        graph.eliminate_zeros()
    if defect == "self-loop":
        graph = graph + sparse.eye_array(40, dtype=np.float32).tocsr()
    adjacency = check_graph(graph, 40, allow_shared_memory=True).adjacency
    assert np.shares_memory(adjacency.indices, graph.indices) == (defect == "none")
    np.testing.assert_array_equal(
        adjacency.toarray(), check_graph(graph, 40).adjacency.toarray()
    )


@pytest.mark.parametrize("make_classifier", [IPGDNClassifier, IPGDNClassifier.gcn])
def test_minibatch_training_matches_full_batch_accuracy(dataset, make_classifier):
    X, y, graph, y_val, classes = dataset
    options = {"max_iter": 40, "random_state": 0}
    full_batch = make_classifier(**options).fit(X, y, graph=graph, y_val=y_val)
    sampled = make_classifier(batch_size=128, **options).fit(X, y, graph=graph, y_val=y_val)
    assert (full_batch.batch_size_, sampled.batch_size_) == (None, 128)
    accuracies = [
        np.mean(m.transduction_[600:] == classes[600:]) for m in (full_batch, sampled)
    ]
    assert accuracies[1] > accuracies[0] - 0.02 > 0.75
    np.testing.assert_array_equal(
        sampled.predict_proba(X, graph=graph), sampled.label_distributions_
    )


def test_minibatch_training_is_bitwise_reproducible_across_thread_counts(
    dataset, monkeypatch
):
    X, y, graph, _, _ = dataset
    monkeypatch.setattr(loaders, "MAX_FULL_BATCH_COST", 1000)
    models = [
        IPGDNClassifier(max_iter=3, random_state=0, n_jobs=n_jobs).fit(X, y, graph=graph)
        for n_jobs in (1, 3)
    ]
    assert models[0].batch_size_ == fitting.AUTO_BATCH_SIZE
    np.testing.assert_array_equal(models[0].embedding_, models[1].embedding_)


def test_chunked_scaling_is_bitwise_equal(dataset, monkeypatch):
    X, y, graph, _, _ = dataset
    model = IPGDNClassifier(max_iter=1, random_state=0).fit(X, y, graph=graph)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 512)
    np.testing.assert_array_equal(model.transform(X, graph=graph), model.embedding_)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_memory_mapped_input_is_not_copied(tmp_path, rng, dtype, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1024)
    n, offsets = 20_000, np.r_[-150:0, 1:151]
    files = {
        "X": rng.integers(1, 9, (n, 400)).astype(dtype),
        "data": np.ones(n * len(offsets), np.float32),
        "indices": np.sort((np.arange(n)[:, None] + offsets) % n).astype(np.int32).ravel(),
        "indptr": np.arange(n + 1, dtype=np.int32) * len(offsets),
    }
    for name, values in files.items():
        np.save(tmp_path / name, values)
    X, *arrays = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in files)
    graph, y = (
        sparse.csr_array(tuple(arrays), (n, n)),
        mask_labels(np.arange(n) % 2, np.arange(12)),
    )
    tracemalloc.start()
    IPGDNClassifier(batch_size=8, max_iter=2, graph_prior=0).fit(X, y, graph=graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < min(X.nbytes, graph.indices.nbytes)


@cache
def fit_uninterrupted(batch_size):
    X, classes, graph = make_sbm_dataset(150)
    # A checkpoint holds no member of the ensemble, so the cheapest one is enough.
    model = IPGDNClassifier(
        max_iter=26, batch_size=batch_size, ensemble=("label_propagation",), random_state=0
    )
    return model.fit(X, mask_labels(classes, np.arange(60)), graph=graph)


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize("stop_at", [32, 110, 165])
def test_a_resumed_fit_equals_an_uninterrupted_one(
    tmp_path, monkeypatch, batch_size, stop_at
):
    X, classes, graph = make_sbm_dataset(150)
    y, epochs = mask_labels(classes, np.arange(60)), []
    expected = fit_uninterrupted(batch_size)

    def interrupt(history):
        epochs.append(None)
        monkeypatch.setattr(
            checkpoint,
            "CHECKPOINT_INTERVAL_SECONDS",
            0 if len(epochs) == stop_at - 1 else 99,
        )
        if len(epochs) == stop_at + 3:
            raise KeyboardInterrupt

    model = clone(expected).set_params(checkpoint=tmp_path / "fit", callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, graph=graph)
    model.fit(X, y, graph=graph)
    np.testing.assert_array_equal(model.label_distributions_, expected.label_distributions_)
    assert (model.history_, model.trials_) == (expected.history_, expected.trials_)
    # The ensemble's weights need one further fold, and 4 epochs follow the last write.
    n_selection_epochs = sum(trial["n_iter"] for trial in model.trials_)
    assert len(epochs) == n_selection_epochs + 2 * model.max_iter + 4


def test_checkpoint_detects_one_changed_value(tmp_path):
    n_nodes = 70_000
    X = np.random.default_rng(0).normal(size=(n_nodes, 2))
    y = np.where(np.arange(n_nodes) < 8, np.arange(n_nodes) % 2, -1)
    chain = np.c_[: n_nodes - 1, 1:n_nodes]
    model = IPGDNClassifier(max_iter=1, n_layers=1, checkpoint=tmp_path / "fit")
    model.fit(X, y, graph=chain)
    model.fit(X, y, graph=chain[::-1])
    X[-2] = X[-2, ::-1]
    with pytest.raises(ValueError, match="other data or settings"):
        model.fit(X, y, graph=chain)


def test_checkpoint_of_another_fit_raises_and_is_kept(tmp_path):
    X, classes, graph = make_sbm_dataset(60)
    model = IPGDNClassifier(max_iter=2, checkpoint=tmp_path / "fit").fit(
        X, classes, graph=graph
    )
    before = model.checkpoint.read_bytes()
    with pytest.raises(ValueError, match="other data or settings"):
        model.fit(X[::-1], classes, graph=graph)
    assert model.checkpoint.read_bytes() == before
    model.checkpoint.write_bytes(before[:500])
    with pytest.raises(ValueError, match="damaged"):
        model.fit(X, classes, graph=graph)


@pytest.mark.parametrize("version", [1, 2, 4])
def test_checkpoint_of_another_version_raises_and_is_kept(tmp_path, monkeypatch, version):
    X, classes, graph = make_sbm_dataset(60)
    model = IPGDNClassifier(max_iter=2, checkpoint=tmp_path / "fit.npz")
    if version == 1:
        np.savez(model.checkpoint, state=np.frombuffer(b'["disen checkpoint 1"]', np.uint8))
    else:
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "FORMAT_VERSION", version)
            model.fit(X, classes, graph=graph)
    before = model.checkpoint.read_bytes()
    with pytest.raises(ValueError, match="another version"):
        model.fit(X, classes, graph=graph)
    assert model.checkpoint.read_bytes() == before


def test_sample_of_a_dense_graph_has_a_bounded_degree():
    n_nodes = 300
    adjacency = sparse.csr_array(1 - np.eye(n_nodes, dtype=np.float32))
    features = Features(np.zeros((n_nodes, 1), np.float32), 0)
    full_graph = Subgraph(GraphData(features, Graph(adjacency), np.arange(n_nodes)))
    counts = np.zeros(n_nodes)
    for seed in range(10):
        data = full_graph.sample_k_hop(
            np.arange(n_nodes), 1, 10**6, seed, reweight=True
        ).data
        sample = data.graph.adjacency
        assert sample.has_sorted_indices
        assert np.all(np.diff(sample.indptr) == MAX_SAMPLED_DEGREE)
        np.testing.assert_allclose(sample.sum(axis=1) * data.sampling_factors, n_nodes - 1)
        counts += sample.sum(axis=0)
    np.testing.assert_allclose(counts, 10 * MAX_SAMPLED_DEGREE, rtol=0.3)


def test_sample_of_a_dense_graph_with_relations_bounds_each_degree(rng):
    n_nodes = 4 * MAX_SAMPLED_DEGREE
    graph = check_graph({name: rng.random((n_nodes, n_nodes)) < 0.4 for name in "ab"}, None)
    features = Features(np.zeros((n_nodes, 1), np.float32), 0)
    full_graph = Subgraph(GraphData(features, graph, np.arange(n_nodes)))
    sample = full_graph.sample_k_hop(np.arange(9), 2, 10**6, 0, reweight=True).data.graph
    assert (sum(sample.typed_adjacencies).sign() != sample.adjacency.sign()).nnz == 0
    for matrix in sample.typed_adjacencies:
        assert np.all(np.diff(matrix.indptr) == MAX_SAMPLED_DEGREE)
