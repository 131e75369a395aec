"""Throughput of each hot kernel, as a fraction of the machine's peak.

    python -m benchmarks.limits

Peak arithmetic throughput is measured with a large float32 BLAS product, and peak memory
bandwidth with a sum of two arrays far larger than the caches. A multiply-add counts as two
operations.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from disen import CouplingSNE, _core
from disen._utils.threads import get_thread_count, limit_blas_threads
from disen.coupling.model import Coupling
from disen.coupling.objective import (
    build_objective,
    build_tree_backend,
    to_padded_embedding,
)
from disen.neighbors import build_neighbor_index

from .bench_network import N_ROUTING_ITERATIONS, make_routing_step
from .data import load_node_dataset, load_points
from .tables import print_header, print_row
from .timing import measure_median_seconds

# Three dot products, three weighted sums, and a message of two terms.
ROUTING_PASSES = 8
# Two offsets, the square and its reciprocal, the two weights, and three sums.
OPERATIONS_PER_PAIR = 14
BYTES_PER_EDGE = 8
GRID_SIZE = 480


def measure_giga_rate(amount: float, function: Callable[[], object]) -> float:
    return amount / measure_median_seconds({"": function}, 5, n_warmups=1)[""] / 1e9


def main() -> None:
    n_threads, rng = get_thread_count(None), np.random.default_rng(0)
    matrix, buffers = rng.random((3000, 3000), "f"), np.ones((2, 2**23, 16), "f")
    add = partial(_core.rowwise.axpby, 1, buffers[0], 1, buffers[1], buffers[0], n_threads)
    peaks = {
        "GFLOP/s": measure_giga_rate(2 * len(matrix) ** 3, lambda: matrix @ matrix),
        "GB/s": measure_giga_rate(3 * buffers[0].nbytes, add),
    }
    print_header("kernel", "throughput", "fraction of peak")

    def report_throughput(
        title: str, unit: str, amount: float, function: Callable[[], object]
    ) -> None:
        with limit_blas_threads():
            throughput = measure_giga_rate(amount, function)
        print_row(title, f"{throughput:.0f} {unit}", f"{throughput / peaks[unit]:.0%}")

    for name in ("pubmed", "amazon_photo"):
        graph = load_node_dataset(name).graph
        z = rng.standard_normal((2, graph.shape[0], 4, 16), "f")
        operations = graph.nnz * N_ROUTING_ITERATIONS * ROUTING_PASSES * 2 * 64
        report_throughput(
            f"routing, {name}",
            "GFLOP/s",
            operations,
            make_routing_step(graph, *z, n_threads),
        )

    X = load_points("mnist")[0]
    model, n_subset = CouplingSNE(random_state=0).fit(X), 10_000
    order = model._neighbor_index.get_row_order()
    objective = build_objective(Coupling(), model.affinities_, 2, 0.5, n_threads, order)
    positions = to_padded_embedding(model.embedding_[order])
    sums, forces = _core.zeros(len(X)), objective.gradient
    compute_attraction = partial(objective.attraction.combine_forces, positions, forces, 0)
    report_throughput(
        "attraction, 70,000 rows",
        "GB/s",
        BYTES_PER_EDGE * model.affinities_.nnz,
        compute_attraction,
    )

    tree = build_tree_backend(n_subset, 2, objective.kernel, 0, n_threads).tree
    tree.update(positions[:n_subset])
    compute_repulsion = partial(tree.compute_forces, sums, forces)
    report_throughput(
        "repulsion, without tree traversal",
        "GFLOP/s",
        OPERATIONS_PER_PAIR * n_subset**2,
        compute_repulsion,
    )

    shape, length = (GRID_SIZE, GRID_SIZE), 2 * GRID_SIZE
    convolve = partial(
        _core.convolution.GridConvolution(
            objective.kernel, shape, 1, n_threads
        ).convolve_in_place,
        _core.zeros(1, *shape),
    )
    # Three complex transforms per grid row, at the standard count of 5 n log2 n.
    operations = 3 * GRID_SIZE * 5 * length * np.log2(length)
    report_throughput("FFT convolution", "GFLOP/s", operations, convolve)

    index = build_neighbor_index(X[:n_subset], 90, np.random.RandomState(0), n_threads)
    search = partial(index.kneighbors, X[:n_subset], n_threads)
    report_throughput(
        "90 exact neighbors of 10,000 rows",
        "GFLOP/s",
        2 * n_subset * X[:n_subset].size,
        search,
    )
    print("\nPeaks:", ", ".join(f"{peak:.0f} {unit}" for unit, peak in peaks.items()))


if __name__ == "__main__":
    main()
