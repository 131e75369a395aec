import threading

import numpy as np
import pytest
from scipy import sparse

from disen import IPGDNClassifier, _core
from disen.training import concurrency
from disen.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not _core.cpu.has_openmp(), reason="needs OpenMP")


def make_inputs(rng, is_sparse):
    n_nodes = concurrency.MIN_CONCURRENT_NODES
    labels = np.arange(n_nodes) % 3
    X = rng.normal(size=(n_nodes, 8)) + labels[:, None]
    if is_sparse:
        X = sparse.random_array((n_nodes, 200), density=0.05, rng=rng, format="csr")
    y, y_val = (np.where(np.arange(n_nodes) // 90 == i, labels, -1) for i in range(2))
    return {"X": X, "y": y, "y_val": y_val, "graph": rng.integers(n_nodes, size=(2000, 2))}


@pytest.fixture
def thread_ids(monkeypatch):
    """The threads that have run an epoch."""
    ids, run_epoch = set(), Trainer._run_epoch

    def record_thread(trainer):
        ids.add(threading.get_ident())
        run_epoch(trainer)

    monkeypatch.setattr(Trainer, "_run_epoch", record_thread)
    return ids


def fit_classifier(inputs, **params):
    return IPGDNClassifier(max_iter=12, ensemble=(), random_state=0, **params).fit(**inputs)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_concurrent_candidates_give_the_serial_result(rng, thread_ids, is_sparse):
    inputs = make_inputs(rng, is_sparse)
    serial = fit_classifier(inputs, n_jobs=1)
    assert len(thread_ids) == 1
    concurrent = fit_classifier(inputs, n_jobs=3)
    assert len(thread_ids) > 1
    assert concurrent.trials_ == serial.trials_
    np.testing.assert_array_equal(concurrent.embedding_, serial.embedding_)


def test_callback_runs_in_the_calling_thread(rng, thread_ids):
    fit_classifier(make_inputs(rng, False), n_jobs=2, callback=lambda history: False)
    assert thread_ids == {threading.get_ident()}


def test_exception_in_one_thread_ends_the_fit(rng, monkeypatch):
    def run_epoch(trainer):
        if trainer.config.n_layers == 0:
            raise KeyboardInterrupt
        trainer.epoch += 1

    monkeypatch.setattr(Trainer, "_run_epoch", run_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit_classifier(make_inputs(rng, False), n_jobs=2)
