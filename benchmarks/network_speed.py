"""The network's speedup over PyTorch: the asv benchmarks, printed as tables.

python -m benchmarks.network_speed [SECTION ...]
"""

from functools import partial
from statistics import geometric_mean

import numpy as np

from disen import IPGDNClassifier, _core
from disen._utils.threads import get_thread_count

from .bench_network import (
    DefaultFit,
    PaperEpoch,
    Routing,
    make_routing_step,
    measure_fit_seconds,
)
from .data import NodeDataset, load_node_dataset
from .sections import run_sections
from .tables import print_header, print_row
from .timing import (
    measure_median_seconds,
    measure_thread_seconds,
    occupy_core,
    use_simd_target,
)

CHANNEL_SHAPES = ((4, 16), (3, 10), (8, 8), (16, 32))


def report_layer_speedups() -> None:
    print_header("speedup over PyTorch", *Routing.params)
    for title, benchmark, simd_target in [
        ("a routing layer", Routing(), _core.simd_target),
        ("the same with AVX2", Routing(), "x86_64_v3"),
        ("an epoch of `paper()`", PaperEpoch(), _core.simd_target),
    ]:
        with use_simd_target(simd_target):
            ratios = map(benchmark.track_speedup_over_pytorch, benchmark.params)
            print_row(title, *(f"{ratio:.1f}" for ratio in ratios))


def report_channel_shapes() -> None:
    print_header("cost per element", *(f"{m} x {d}" for m, d in CHANNEL_SHAPES))
    for name in ("pubmed", "amazon_photo"):
        graph, rng = load_node_dataset(name).graph, np.random.default_rng(0)
        calls = {
            str(shape): make_routing_step(
                graph,
                *rng.standard_normal((2, graph.shape[0], *shape), "f"),
                get_thread_count(None),
            )
            for shape in CHANNEL_SHAPES
        }
        costs = list(measure_median_seconds(calls, 7, n_warmups=1).values()) / np.prod(
            CHANNEL_SHAPES, 1
        )
        print_row(name, *(f"{cost / costs[0]:.2f}" for cost in costs))


def report_fit_speedups() -> None:
    print_header("graph", "GCN, s", "disen, s", "speedup", "without `y_val`")
    ratios = []
    for name in DefaultFit.params:
        with_validation, without_validation, baseline = measure_fit_seconds(name).values()
        ratios.append(baseline / with_validation)
        print_row(
            name,
            *(
                f"{x:.1f}"
                for x in (baseline, with_validation, ratios[-1], without_validation)
            ),
        )
    print(f"\nGeometric mean: {geometric_mean(ratios):.1f}")


def fit_default_classifier(dataset: NodeDataset, n_jobs: int) -> IPGDNClassifier:
    return dataset.fit_classifier(IPGDNClassifier(random_state=0, n_jobs=n_jobs))


def report_thread_speedups() -> None:
    print_header("speedup of two threads over one", "quiet", "with one core busy")
    for name in ("cora", "pubmed"):
        fit = partial(fit_default_classifier, load_node_dataset(name))
        quiet = measure_thread_seconds(fit, 3)
        with occupy_core():
            busy = measure_thread_seconds(fit, 3)
        print_row(name, *(f"{serial / parallel:.2f}" for serial, parallel in (quiet, busy)))


if __name__ == "__main__":
    run_sections(
        {
            "layers": report_layer_speedups,
            "shapes": report_channel_shapes,
            "fits": report_fit_speedups,
            "threads": report_thread_speedups,
        }
    )
