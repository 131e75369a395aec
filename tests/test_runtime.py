import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from disen import CouplingSNE, IPGDNClassifier
from disen._core.openmp import set_openmp_environment
from disen._utils import cgroups
from disen._utils.memory import get_memory_limit
from disen._utils.threads import get_thread_count, limit_blas_threads
from disen.plot import plot_layout

from .helpers import make_sbm_dataset, mask_labels


def fit_classifier_and_embedding(_=None):
    X, classes, graph = make_sbm_dataset(600)
    model = IPGDNClassifier(random_state=0, n_jobs=2, max_iter=3)
    embedding = model.fit_transform(X, mask_labels(classes, slice(60)), graph=graph)
    return CouplingSNE(random_state=0, n_jobs=2, max_iter=20).fit_transform(embedding)


@pytest.fixture
def multithreaded_blas():
    """Give BLAS two threads, or else a limit of one could not be told from the original."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    original_counts = [library.num_threads for library in libraries]
    for library in libraries:
        library.set_num_threads(2)
    yield
    for library, count in zip(libraries, original_counts, strict=True):
        library.set_num_threads(count)


def test_concurrent_fits_agree_and_restore_blas_threads(multithreaded_blas):
    expected, original_pools = fit_classifier_and_embedding(), threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        for embedding in pool.map(fit_classifier_and_embedding, range(2)):
            np.testing.assert_array_equal(embedding, expected)
    assert threadpool_info() == original_pools


def test_last_context_to_exit_restores_blas_threads(multithreaded_blas):
    original_pools, first, second = (
        threadpool_info(),
        limit_blas_threads(),
        limit_blas_threads(),
    )
    with ThreadPoolExecutor(1) as other_thread:
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        thread_counts = {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        }
        other_thread.submit(second.__exit__, None, None, None).result()
    assert thread_counts <= {1} and threadpool_info() == original_pools


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_forked_child_can_fit_after_its_parent():
    expected = fit_classifier_and_embedding()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(fit_classifier_and_embedding).get(60), expected
        )


def test_n_jobs_follows_scikit_learn(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    with threadpool_limits(8, "openmp"):
        counts = [get_thread_count(n_jobs) for n_jobs in (None, -1, -2, -9, 3)]
    assert counts == [6, 6, 5, 1, 3]


def test_default_thread_count_honors_threadpoolctl_and_nested_levels(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    for limit, expected in [(8, 5), (3, 3), (1, 1)]:
        with threadpool_limits(limit, "openmp"):
            assert (get_thread_count(None), get_thread_count(4)) == (expected, 4)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "4096",
                "job/cpu.max": "250000 100000",
                "job/step/memory.max": "max",
                "job/step/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job/step\n2:cpu,cpuacct:/job",
            {
                "memory/job/step/memory.limit_in_bytes": "4096",
                "cpu/job/cpu.cfs_quota_us": "250000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_nested_cgroup_limits(monkeypatch, tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "MOUNT_DIRECTORY", tmp_path)
    assert (get_memory_limit(), cgroups.get_cgroup_cpu_limits()) == (4096, [3])


def test_missing_dependency_error_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match=r"matplotlib.*\.\[plot\]"):
        plot_layout(np.eye(2))


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["500", "0"]),
        ({"GOMP_SPINCOUNT": "7", "KMP_INIT_AT_FORK": "FALSE"}, ["7", "0"]),
        ({"OMP_WAIT_POLICY": "active"}, [None, None]),
    ],
)
def test_openmp_variables_are_set_only_while_it_starts(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(environment))
    with set_openmp_environment():
        assert [os.getenv("GOMP_SPINCOUNT"), os.getenv("KMP_BLOCKTIME")] == expected
        assert os.environ["KMP_INIT_AT_FORK"] == "TRUE"
    assert os.environ == environment
