"""Interleaved timing, so that background load affects all compared functions equally."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from statistics import median

from disen import _core


def measure_median_seconds(
    functions: Mapping[str, Callable[[], object]], n_runs: int = 3, n_warmups: int = 0
) -> dict[str, float]:
    """Return each function's median wall time. `n_warmups` calls precede each timed one."""
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(n_runs):
        for name, function in functions.items():
            for _ in range(n_warmups):
                function()
            start = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(durations) for name, durations in seconds.items()}


def measure_thread_seconds(call: Callable[[int], object], n_runs: int) -> list[float]:
    """Return the median wall times of `call(n_jobs)` on one thread and on two."""
    calls = {str(n_jobs): partial(call, n_jobs) for n_jobs in (1, 2)}
    return list(measure_median_seconds(calls, n_runs).values())


@contextmanager
def occupy_core() -> Iterator[None]:
    """Run a busy loop in another process."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def use_simd_target(target: str) -> Iterator[None]:
    previous_target = _core.simd_target
    _core.set_simd_target(target)
    try:
        yield
    finally:
        _core.set_simd_target(previous_target)
