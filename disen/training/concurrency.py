"""Training several candidates at the same time, each on one thread.

That needs no synchronization between kernels, so it scales better than the kernels' own
threads, and it loses little to a busy core. The results do not depend on the schedule.
"""

from collections.abc import Sequence
from threading import Event

from .. import _core
from .trainer import Trainer

# With fewer nodes an epoch is mostly Python code, which holds the interpreter's lock.
MIN_CONCURRENT_NODES = 1000
# The kernels of one trainer make good use of one thread for every so many nodes.
NODES_PER_THREAD = 2000


def is_concurrency_faster(n_nodes: int, n_trainers: int, n_threads: int) -> bool:
    """Return whether one thread per trainer would use more threads than one trainer can."""
    n_useful_threads = max(min(n_threads, n_nodes // NODES_PER_THREAD), 2)
    return (
        n_nodes >= MIN_CONCURRENT_NODES and min(n_trainers, n_threads) >= n_useful_threads
    )


def _train_concurrently(trainers: Sequence[Trainer], last_epoch: int) -> None:
    """Train until one thread runs out of work, or raises an exception."""
    queue, is_stopped = list(reversed(trainers)), Event()

    def run_worker(trainer: Trainer) -> None:
        try:
            while not is_stopped.is_set():
                if trainer.is_done(last_epoch):
                    try:
                        trainer = queue.pop()
                    except IndexError:
                        return
                trainer.train_until(min(trainer.epoch + 1, last_epoch))
        finally:
            is_stopped.set()

    n_workers = min(trainers[0].settings.n_threads, len(trainers))
    # OpenMP runs a parallel region inside another on one thread.
    _core.cpu.parallel_for(run_worker, [queue.pop() for _ in range(n_workers)], n_workers)


def train_all(trainers: Sequence[Trainer], last_epoch: int) -> None:
    """Train each of `trainers` up to `last_epoch`. The last ones get all threads."""
    while pending := [each for each in trainers if not each.is_done(last_epoch)]:
        settings = pending[0].settings
        if settings.allows_concurrency and is_concurrency_faster(
            pending[0].n_nodes, len(pending), settings.n_threads
        ):
            _train_concurrently(pending, last_epoch)
        else:
            pending[0].train_until(last_epoch)
