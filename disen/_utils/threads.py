"""Thread counts for the kernels and for BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from .. import _core
from .cgroups import get_cgroup_cpu_limits
from .errors import InputError
from .validation import check_integer

MAX_THREADS = 256


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean all available cores, -2 all but one, and so on."""
    if n_jobs is not None:
        check_integer("n_jobs", n_jobs, -MAX_THREADS, MAX_THREADS)
        if n_jobs == 0:
            raise InputError(
                "n_jobs must not be 0: pass a positive count, or -1 for all cores."
            )
    if not _core.cpu.has_openmp():
        return 1
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    core_count = min(
        [
            int(limit) if limit.isdecimal() else _count_cores(),
            # `threadpoolctl.threadpool_limits` sets these.
            *(library.num_threads for library in _get_openmp_libraries()),
        ]
    )
    return max(core_count + 1 + (n_jobs or -1), 1)


@cache
def _count_cores() -> int:
    # joblib reads only the root cgroup.
    return min([int(joblib.cpu_count()), *get_cgroup_cpu_limits()])


@cache
def _get_openmp_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


class _BlasThreadLimiter:
    """A reference-counted context that limits BLAS to one thread in the whole process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.controller: Any = None

    def _release_ownership(self) -> None:
        # threadpoolctl lets only the thread that set a limit change it, until one of its
        # contexts ends. The first and the last fit may run in different threads.
        with self.controller.limit(limits=None):
            pass

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if self.reference_count == 0:
                self.controller = self.controller or ThreadpoolController().select(
                    user_api="blas"
                )
                self.limiter = self.controller.limit(limits=1)
                self._release_ownership()
            self.reference_count += 1
        try:
            yield
        finally:
            with self.lock:
                self.reference_count -= 1
                if self.reference_count == 0:
                    self.limiter.restore_original_limits()
                    self._release_ownership()


# The kernels parallelize matrix products themselves. BLAS threads would oversubscribe
# the cores, and would make the results depend on the thread count.
limit_blas_threads = _BlasThreadLimiter()
