"""A process that runs one embedding method, and loads no other method's library.

Libraries in one process share the OpenMP runtime, whose spin count disen lowers.
"""

import os
import pickle
import subprocess
import sys
import time

import numpy as np

from .embedding_baselines import METHODS


class EmbeddingProcess:
    """Calls `METHODS[method]` in a child process, which stays warm between the calls."""

    def __init__(self, method: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, method],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def measure_call(self, *args: object, **options: object) -> tuple[float, np.ndarray]:
        """Return the seconds that the method takes, and its embedding."""
        pickle.dump((args, options), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def close(self) -> None:
        self._process.communicate()


def serve_calls(method: str) -> None:
    """Answer the calls on the standard input until it closes."""
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # some libraries print their progress
        while sys.stdin.buffer.peek(1):
            args, options = pickle.load(sys.stdin.buffer)
            start = time.perf_counter()
            embedding = METHODS[method](*args, **options)
            pickle.dump((time.perf_counter() - start, np.asarray(embedding)), replies)
            replies.flush()


if __name__ == "__main__":
    serve_calls(sys.argv[1])
