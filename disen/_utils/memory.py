"""Memory checks that raise an error before the operating system kills the process."""

import mmap

import psutil

from .cgroups import get_cgroup_memory_limits
from .errors import InputError

# Smaller allocations are not checked.
MIN_CHECKED_BYTES = 2**26


def get_memory_limit() -> int:
    """Return the physical memory in bytes, or a cgroup's limit if that is lower."""
    return min([psutil.virtual_memory().total, *get_cgroup_memory_limits()])


def _can_reserve(n_bytes: int) -> bool:
    """Try to map `n_bytes`. Untouched pages use no memory, but count for `ulimit -v`."""
    try:
        mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def check_memory(n_bytes: float, operation: str, hint: str) -> None:
    """Raise `InputError`, ending with `hint`, if `operation` cannot allocate `n_bytes`."""
    if n_bytes >= MIN_CHECKED_BYTES and not (
        n_bytes <= get_memory_limit() and _can_reserve(int(n_bytes))
    ):
        raise InputError(
            f"{operation} needs about {n_bytes / 2**30:,.1f} GiB of memory, which is more "
            f"than is available to this process. {hint}"
        )
