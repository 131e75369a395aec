"""The settings of the OpenMP runtime, which it reads once, when it starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# How long an idle thread busy-waits before it sleeps. At the runtimes' defaults, a thread
# that waits for a preempted one uses up its own time slice, and a fit on a busy machine
# is many times slower than on one thread.
WAIT_SETTINGS = {
    "GOMP_SPINCOUNT": "500",  # GNU's runtime, in iterations: about 10 us
    "KMP_BLOCKTIME": "0",  # LLVM's runtime, in milliseconds
}
LLVM_SETTINGS = {
    # scikit-learn turns this off, and a forked child then waits forever for its threads.
    "KMP_INIT_AT_FORK": "TRUE",
    # Other wheels bundle their own copies of the runtime.
    "KMP_DUPLICATE_LIB_OK": "TRUE",
}


@contextmanager
def set_openmp_environment() -> Iterator[None]:
    """Set the runtime's variables within the context. A user's wait policy is kept."""
    settings = dict(LLVM_SETTINGS)
    if "OMP_WAIT_POLICY" not in os.environ:
        settings |= {
            name: os.environ.get(name, value) for name, value in WAIT_SETTINGS.items()
        }
    previous = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(previous)
