"""On a real local cluster of two worker processes."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from disen import CouplingSNE, GraphSmoother, IPGDNClassifier, IPGDNRegressor, cluster
from disen.cli import main
from disen.cluster.partition import create_partition_task, partition_graph
from disen.graph import Graph, check_graph
from disen.model_selection import tune
from disen.nn.data import GraphData
from disen.nn.features import Features
from disen.training.subgraph import Subgraph

from .files.examples import write_node_tables
from .helpers import compute_1nn_accuracy, make_blobs, make_sbm_dataset, mask_labels

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

N = 3000
PRELOADED_MODULES = ["dask.array", "distributed", "pandas", "sklearn.manifold"]


@pytest.fixture(scope="module")
def client(disable_dask_monitoring):
    # The workers share one import of the dependencies, and each imports disen itself.
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        distributed.utils.get_mp_context().set_forkserver_preload(PRELOADED_MODULES)
        with distributed.Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client:
            yield client


@pytest.fixture(scope="module")
def dataset():
    X, classes, graph = make_sbm_dataset(N, homophily=0.8, signal=0.25)
    y, y_val = (
        mask_labels(classes, np.arange(300)),
        mask_labels(classes, np.arange(300, 600)),
    )
    return X, y, {"graph": graph, "y_val": y_val}, classes


@pytest.fixture(scope="module")
def local_model(dataset):
    X, y, fit_arguments, _ = dataset
    return IPGDNClassifier(max_iter=40, random_state=0, n_jobs=1).fit(X, y, **fit_arguments)


@pytest.fixture(scope="module")
def distributed_model(client, dataset, local_model):
    X, y, fit_arguments, _ = dataset
    model = clone(local_model).set_params(**local_model.chosen_)
    return cluster.fit(model, da.from_array(X, (700, 5)), y, client=client, **fit_arguments)


def test_blocks_on_workers_read_directions_and_labels(client, dataset):
    X, y, fit_arguments, classes = dataset
    graph = sparse.triu(fit_arguments["graph"], format="csr")
    model = IPGDNClassifier(
        network="blocks", directed=True, ensemble=(), max_iter=24, random_state=0
    )
    cluster.fit(model, X, y, graph=graph, y_val=fit_arguments["y_val"], client=client)
    assert np.mean(model.transduction_[600:] == classes[600:]) > 0.75
    for probabilities in (
        model.predict_proba(X, graph=graph),
        cluster.predict_proba(model, X, graph=graph, n_parts=3).compute(),
    ):
        np.testing.assert_allclose(probabilities, model.label_distributions_, atol=1e-5)


def test_distributed_fit_matches_local_accuracy(dataset, local_model, distributed_model):
    X, _, fit_arguments, classes = dataset
    accuracies = [
        np.mean(m.transduction_[600:] == classes[600:])
        for m in (local_model, distributed_model)
    ]
    assert accuracies[1] > accuracies[0] - 0.01 > 0.8
    np.testing.assert_allclose(
        distributed_model.predict_proba(X, graph=fit_arguments["graph"]),
        distributed_model.label_distributions_,
        atol=1e-5,
    )
    np.testing.assert_allclose(
        distributed_model.transform(X, graph=fit_arguments["graph"]),
        distributed_model.embedding_,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    "make_classifier", [IPGDNClassifier, IPGDNClassifier.paper, IPGDNClassifier.gcn]
)
def test_partitioned_prediction_matches_local_prediction(client, make_classifier, rng):
    X, classes, _ = make_sbm_dataset(600)
    ring = rng.permutation(600)
    graph = np.column_stack(
        [np.tile(ring, 2), np.hstack([np.roll(ring, 1), np.roll(ring, 3)])]
    )
    model = make_classifier(max_iter=1, random_state=0).fit(X, classes, graph=graph)
    dask_array = da.from_array(X, (200, -1))
    for method in ("predict", "predict_proba", "transform"):
        result = getattr(cluster, method)(model, dask_array, graph=graph)
        assert isinstance(result, da.Array)
        expected = getattr(model, method)(X, graph=graph)
        np.testing.assert_allclose(result.compute(), expected, atol=1e-5)


def test_partition_holds_only_its_k_hop_neighborhood(rng):
    ring = rng.permutation(1000)
    graph = check_graph(np.column_stack([ring, np.roll(ring, 1)]), 1000).adjacency
    full_graph = Subgraph(
        GraphData(Features(sparse.eye_array(1000).tocsr(), 0), Graph(graph), ring)
    )
    owned_nodes = np.flatnonzero(partition_graph(graph, 4) == 1)
    partition = create_partition_task(full_graph, owned_nodes, 3).compute(scheduler="sync")
    assert len(owned_nodes) == 250 and partition.data.features.n_nodes == 250 + 4 * 3


def test_hub_does_not_degrade_the_partitioning(rng):
    ring = 1 + rng.permutation(3000)
    edges = np.column_stack([np.tile(ring, 2), np.append(np.roll(ring, 1), 0 * ring)])
    graph = check_graph(edges, 3001).adjacency
    before = graph.copy()
    assignments = partition_graph(graph, 4)[ring]
    assert np.count_nonzero(assignments != np.roll(assignments, 1)) <= 6
    assert (graph != before).nnz == 0


def test_lay_out_fits_a_sample_and_transforms_all_rows(client):
    X, classes = make_blobs(1500)
    model = CouplingSNE(random_state=0)
    embedding = cluster.lay_out(model, da.from_array(X, (400, 3)), n_fitted=500).compute()
    assert len(model.embedding_) == 500 and compute_1nn_accuracy(embedding, classes) > 0.99
    np.testing.assert_array_equal(embedding, model.transform(X))
    with pytest.raises(ValueError, match="features"):
        cluster.transform(model, da.from_array(X[:, :3]))


def test_fit_many_and_tune_run_on_workers(client, dataset):
    X, y, fit_arguments, _ = dataset
    models = [IPGDNClassifier.gcn(max_iter=3, random_state=seed) for seed in range(3)]
    fitted = cluster.fit_many(models, X, y, client=client, **fit_arguments)
    local_fit = clone(models[2]).fit(X, y, **fit_arguments)
    np.testing.assert_array_equal(fitted[2].embedding_, local_fit.embedding_)
    assert not np.array_equal(fitted[0].embedding_, local_fit.embedding_)
    study = tune(
        models[0], X, y, n_trials=4, n_seeds=1, client=client, verbose=0, **fit_arguments
    )[1]
    assert len(study.trials) == 4 and np.isfinite(study.best_value)


def test_lay_out_accepts_sparse_rows(client):
    X = sparse.random_array((300, 40), density=0.3, rng=0)
    model = CouplingSNE(random_state=0, max_iter=50)
    embedding = cluster.lay_out(model, X, n_fitted=200).compute()
    np.testing.assert_array_equal(embedding, model.transform(X))


def test_lay_out_keeps_the_column_names_of_a_dataframe(client):
    frame = pd.DataFrame(make_blobs(200)[0]).add_prefix("c")
    model = CouplingSNE(random_state=0, max_iter=50)
    embedding = cluster.lay_out(model, frame, n_fitted=150).compute()
    np.testing.assert_array_equal(embedding, model.transform(frame))
    with pytest.raises(ValueError, match="feature names"):
        cluster.transform(model, frame.iloc[:, ::-1])


def test_regressor_with_an_ensemble_runs_on_workers(client, dataset):
    X, y, fit_arguments, classes = dataset
    graph, targets = fit_arguments["graph"], np.where(y >= 0, classes + X[:, 0], np.nan)
    model = IPGDNRegressor(
        ensemble=["trees", "label_propagation"], max_iter=5, random_state=0
    )
    dask_array = da.from_array(X, (700, -1))
    cluster.fit(model, dask_array, targets, graph=graph, client=client)
    predictions = cluster.predict(model, dask_array, graph=graph).compute()
    np.testing.assert_allclose(predictions, model.transduction_, atol=1e-4)
    assert np.corrcoef(predictions, classes + X[:, 0])[0, 1] > 0.85


def test_the_commands_run_on_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y_true, common = write_node_tables()[2], ["--no-report", "--quiet", "--scheduler"]
    for command in (
        "classify nodes.csv --edges edges.csv --label topic --folds 2 --max-iter 2",
        "predict result/model.npz nodes.csv --edges edges.csv --out more",
        "embed nodes.csv --perplexity 10 --out map",
        "predict map/model.npz nodes.csv --out transformed",
    ):
        with distributed.get_task_stream(client) as stream:
            assert main([*command.split(), *common, client.scheduler.address]) == 0
        assert stream.data
    fitted, predicted = (
        pd.read_csv(f"{out}/predictions.csv") for out in ("result", "more")
    )
    assert np.mean(fitted["label"] == y_true) > 0.8
    pd.testing.assert_frame_equal(fitted, predicted, atol=1e-4)
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{out}/embedding.csv") for out in ("map", "transformed"))
    )


def test_regress_runs_on_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_node_tables()
    common = ["--edges=edges.csv", "--coverage=0.7", "--no-report", "--quiet"]
    fit = ["regress", "nodes.csv", "--label=income", "--folds=0", "--max-iter=2"]
    with distributed.get_task_stream(client) as stream:
        assert main([*fit, *common, "--scheduler", client.scheduler.address]) == 0
    assert stream.data
    assert main(["predict", "result/model.npz", "nodes.csv", *common, "--out=local"]) == 0
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{out}/predictions.csv") for out in ("result", "local")), rtol=1e-4
    )


def test_invalid_input_raises(client, dataset):
    X, y, fit_arguments, _ = dataset
    with pytest.raises(TypeError, match=r"distributed\.Client"):
        cluster.fit(IPGDNClassifier(), X, y, client="localhost:8786", **fit_arguments)
    with_nan = np.where(np.arange(N)[:, None] == 2000, np.nan, X)
    with pytest.raises(ValueError, match="NaN"):
        cluster.fit(
            IPGDNClassifier(), da.from_array(with_nan), y, client=client, **fit_arguments
        )


def test_killed_worker_does_not_change_the_result(client, dataset, local_model):
    X, y, fit_arguments, _ = dataset
    before = set(client.run(os.getpid).values())

    def kill_worker(history):
        if len(history["loss"]) == 4:
            os.kill(min(before), signal.SIGKILL)

    def fit_model(callback):
        model = clone(local_model).set_params(**local_model.chosen_)
        model.set_params(max_iter=8, callback=callback)
        rows = da.from_array(X, (700, 5))
        return cluster.fit(model, rows, y, client=client, **fit_arguments)

    expected, model = fit_model(None), fit_model(kill_worker)
    assert min(before) not in client.run(os.getpid).values()
    np.testing.assert_array_equal(model.label_distributions_, expected.label_distributions_)


def test_polars_rows_are_transformed_like_local_ones(rng):
    frame = pytest.importorskip("polars").DataFrame(rng.normal(size=(60, 3)))
    model = CouplingSNE(perplexity=5, max_iter=20, random_state=0)
    layout = cluster.lay_out(model, frame, n_fitted=40).compute(scheduler="synchronous")
    np.testing.assert_array_equal(layout, model.transform(frame))


def test_fit_many_passes_the_sample_weights(client):
    models, y = [IPGDNClassifier(max_iter=2)], ["cat", "dog", "eel", None]
    [fitted] = cluster.fit_many(
        models, None, y, graph=[(0, 1), (2, 3)], sample_weight=[1, 1, 0, 1], client=client
    )
    assert fitted.classes_.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    ("function", "model"),
    [
        (cluster.predict, CouplingSNE()),
        (cluster.predict_proba, IPGDNRegressor()),
        (cluster.predict_interval, IPGDNClassifier()),
        (cluster.transform, GraphSmoother()),
    ],
)
def test_unsupported_model_type_raises(function, model):
    with pytest.raises(TypeError, match=f"{function.__name__}; got {type(model).__name__}"):
        function(model, np.eye(2), graph=[(0, 1)])
