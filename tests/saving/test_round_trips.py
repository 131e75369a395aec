import multiprocessing
import pickle
import re
import resource
import signal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import disen
from disen import CouplingSNE, GraphSmoother, IPGDNClassifier
from disen.coupling.objective import MIN_TREE_POINTS
from disen.neighbors.ivf import MAX_EXACT_ROWS

from .archives import get_fitted_model
from .estimator_samples import GRAPH, LABELS, X_NEW, X, Y, make_classifier, make_embedder
from .samples import SAMPLES


def save_and_load(model, path):
    disen.save(model, path)
    return disen.load(path)


def format_params(model):
    """Return the parameters as text, without the address in a RandomState's repr."""
    return re.sub(r" at 0x\w+", "", repr(model.get_params(deep=False)))


@pytest.mark.parametrize("name", SAMPLES)
def test_round_trip_preserves_predictions_params_and_file_bytes(name, path):
    model, predict = get_fitted_model(name), SAMPLES[name].predict
    loaded, content = save_and_load(model, path), path.read_bytes()
    np.testing.assert_array_equal(predict(loaded), predict(model))
    if hasattr(model, "get_params"):
        assert format_params(loaded) == format_params(model)
    disen.save(loaded, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "n_rows", [MIN_TREE_POINTS - 1, MIN_TREE_POINTS, MAX_EXACT_ROWS, MAX_EXACT_ROWS + 1]
)
def test_embedder_round_trips_at_each_algorithm_threshold(n_rows, path, rng):
    rows, queries = rng.normal(size=(n_rows, 4)), rng.normal(size=(20, 4))
    model = make_embedder(max_iter=2).fit(rows)
    for restored in save_and_load(model, path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(restored.transform(queries), model.transform(queries))


@pytest.mark.parametrize(
    "preset", [IPGDNClassifier.paper, IPGDNClassifier.gcn, make_classifier]
)
def test_multilabel_classifier_of_sparse_features_round_trips(preset, path, rng):
    features = sparse.random_array((60, 150), density=0.1, rng=rng).tocsr()
    model = preset().set_params(max_iter=5).fit(features, np.eye(3)[LABELS], graph=GRAPH)
    np.testing.assert_array_equal(
        save_and_load(model, path).predict_proba(features, graph=GRAPH),
        model.predict_proba(features, graph=GRAPH),
    )


def test_loaded_model_warm_starts_and_refits_identically(path):
    model = make_classifier(warm_start=True)
    model.set_params(random_state=np.random.RandomState(3))
    loaded = save_and_load(model.fit(X, Y, graph=GRAPH), path)
    for first, second in (clone(model), clone(loaded)), (model, loaded):
        np.testing.assert_array_equal(
            first.fit_transform(X, Y, graph=GRAPH), second.fit_transform(X, Y, graph=GRAPH)
        )


def test_tuple_parameter_stays_a_tuple(path):
    assert save_and_load(CouplingSNE(perplexity=(5, 9)), path).perplexity == (5, 9)


def test_set_output_is_preserved(path):
    smoother = GraphSmoother(1.0).set_output(transform="pandas").fit(X)
    pd.testing.assert_frame_equal(
        save_and_load(smoother, path).transform(X_NEW), smoother.transform(X_NEW)
    )


def test_checkpoint_path_is_not_saved(path):
    model = make_classifier(checkpoint=path.parent / "state")
    assert save_and_load(model, path).checkpoint is None


def test_callback_is_omitted_with_a_warning(path):
    model = make_embedder(callback=lambda *_: None).fit(X)
    with pytest.warns(UserWarning, match="callback=None"):
        assert save_and_load(model, path).callback is None
    assert model.callback is not None


def test_failed_save_names_the_cause_and_keeps_the_existing_file(path):
    path.write_text("existing")
    with pytest.raises(TypeError, match=r"CouplingSNE\.metric is a function"):
        disen.save(make_embedder(metric=lambda a, b: abs(a - b).sum()), path)
    with pytest.raises(TypeError, match="got a Pipeline"):
        disen.save(make_pipeline(make_embedder()), path)
    with pytest.raises(FileNotFoundError, match="absent"):
        disen.save(make_embedder(), path.parent / "absent" / "model.npz")
    assert path.read_text() == "existing"


def test_full_disk_keeps_the_existing_file_and_leaves_no_temporary_file(path):
    model = get_fitted_model("layout")
    path.write_text("existing")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            disen.save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "existing" and list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_sigkill_during_save_keeps_the_existing_file(path):
    disen.save(get_fitted_model("layout"), path)
    expected = path.read_bytes()

    def save_until_killed():
        np.lib.format.write_array = lambda *_, **__: signal.raise_signal(signal.SIGKILL)
        disen.save(disen.load(path), path)

    child = multiprocessing.get_context("fork").Process(target=save_until_killed)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert path.read_bytes() == expected


def test_overwriting_preserves_file_permissions(path):
    path.touch(0o600)
    disen.save(make_embedder(), path)
    assert path.stat().st_mode & 0o777 == 0o600
