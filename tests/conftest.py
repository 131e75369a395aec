import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from disen import _core
from disen._utils.threads import get_thread_count, limit_blas_threads

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    # Function-scoped fixtures hold no state that an example changes.
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Divide the cores among pytest-xdist's workers, which inherit the environment.

    An explicit `n_jobs` overrides this limit, so the tests of threading still use threads.
    """
    if worker_count := config.getoption("numprocesses", None):
        thread_count = max(get_thread_count(None) // worker_count, 1)
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[name] = str(thread_count)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Exempt the imported modules and the test items from garbage collection.

    They live until the session ends, and each full collection would traverse them.
    """
    # Hypothesis looks for its own generator's referrer, and cannot see a frozen one.
    session.config.addinivalue_line(
        "filterwarnings", "ignore:It looks like `register_random`"
    )
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def use_simd_target(name):
    previous = _core.simd_target
    _core.set_simd_target(name)
    with limit_blas_threads():
        yield name
    _core.set_simd_target(previous)


@pytest.fixture(params=_core.get_simd_targets())
def simd_target(request):
    """Run a test with each SIMD target that this CPU supports, including float64."""
    yield from use_simd_target(request.param)


@pytest.fixture
def float64():
    yield from use_simd_target("float64")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def disable_dask_monitoring():
    """Turn off Dask's sampling profiler and event loop monitor, which poll at 50-100 Hz."""
    options = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
    }
    with pytest.importorskip("dask").config.set(options):
        yield


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("DISEN_DATA"):
        pytest.skip("DISEN_DATA is not set to the directory of public datasets")
    return Path(os.environ["DISEN_DATA"])
