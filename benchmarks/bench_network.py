"""asv: the network's speedup over PyTorch."""

import ctypes
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from disen import IPGDNClassifier, _core
from disen._utils.threads import get_thread_count
from disen.graph import to_kernel_csr
from disen.nn.channels import ChannelLayout
from disen.nn.layers import ChannelNorm, Workspace
from disen.nn.routing import RoutingConv, build_router

from .data import load_node_dataset
from .timing import measure_median_seconds

N_ROUTING_ITERATIONS = 7


def disable_malloc_trim() -> None:
    """Keep freed pages mapped, or page faults on PyTorch's temporaries favor disen."""
    if sys.platform == "linux":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def make_routing_step(
    graph: sparse.csr_array, z: np.ndarray, gradient: np.ndarray, n_threads: int
) -> Callable[[], np.ndarray]:
    """Return a function that normalizes and routes `z`, and backpropagates `gradient`.

    Both have shape (n_nodes, n_channels, channel_dim).
    """
    channels = ChannelLayout(*z.shape[1:])
    workspace = Workspace(len(z), channels, n_threads)
    router = build_router(workspace, to_kernel_csr(graph), N_ROUTING_ITERATIONS, 1.0)
    norm, routing = ChannelNorm(workspace, 0), RoutingConv(workspace, router, 1, 0)
    rows, grad_output = workspace.allocate_rows(), workspace.allocate_rows()
    no_weights = _core.zeros(0)
    channels.view(rows)[:], channels.view(grad_output)[:] = z, gradient

    def run_forward_backward() -> np.ndarray:
        routing.forward(norm.forward(rows, no_weights, None), no_weights, None)
        grad_z = routing.backward(grad_output, no_weights, no_weights)
        return channels.view(norm.backward(grad_z, no_weights, no_weights))

    return run_forward_backward


class Routing:
    """One layer of 4 channels of 16 dimensions and 7 iterations, forward and backward."""

    params = ("cora", "pubmed", "amazon_photo")
    param_names = ("graph",)
    timeout = 600
    unit = "speedup"

    def track_speedup_over_pytorch(self, name: str) -> float:
        import torch

        from .torch_baselines import route_neighbors, to_edge_list

        disable_malloc_trim()
        graph = load_node_dataset(name).graph
        z, gradient = np.random.default_rng(0).standard_normal(
            (2, graph.shape[0], 4, 16), "f"
        )
        edges, z_tensor = to_edge_list(graph), torch.tensor(z, requires_grad=True)

        def run_pytorch() -> np.ndarray:
            out = route_neighbors(z_tensor, *edges, N_ROUTING_ITERATIONS)
            return torch.autograd.grad(out, z_tensor, torch.from_numpy(gradient))[0].numpy()

        run_disen = make_routing_step(graph, z, gradient, get_thread_count(None))
        np.testing.assert_allclose(run_disen(), run_pytorch(), atol=2e-3)
        seconds = measure_median_seconds(
            {"disen": run_disen, "pytorch": run_pytorch}, 9, n_warmups=3
        )
        return seconds["pytorch"] / seconds["disen"]


class PaperEpoch:
    """A training step and a validation pass of `paper()`, with its three layers."""

    params = Routing.params
    param_names = ("graph",)
    timeout = 600
    unit = "speedup"

    def track_speedup_over_pytorch(self, name: str) -> float:
        from .torch_baselines import make_paper_epoch

        disable_malloc_trim()
        dataset, n_epochs = load_node_dataset(name), 6
        epoch_end_times: list[float] = []
        model = IPGDNClassifier.paper(
            max_iter=n_epochs,
            callback=lambda _: epoch_end_times.append(time.perf_counter()),
        )
        run_pytorch, ratios = make_paper_epoch(dataset), []
        for _ in range(3):
            epoch_end_times.clear()
            dataset.fit_classifier(model)
            seconds = measure_median_seconds({"pytorch": run_pytorch}, 1, n_warmups=1)
            ratios.append(seconds["pytorch"] / np.median(np.diff(epoch_end_times)))
        return float(np.median(ratios))


def measure_fit_seconds(name: str) -> dict[str, float]:
    """Time default fits, model selection included, and 200 epochs of a GCN."""
    from .torch_baselines import fit_gcn

    disable_malloc_trim()
    dataset = load_node_dataset(name)
    fit_gcn(load_node_dataset("texas"), 0)
    model = IPGDNClassifier(random_state=np.random.RandomState(0))
    fit = partial(
        model.fit, dataset.X, dataset.mask_labels(dataset.train), graph=dataset.graph
    )
    return measure_median_seconds(
        {
            "with y_val": partial(fit, y_val=dataset.mask_labels(dataset.val)),
            "without y_val": fit,
            "gcn": partial(fit_gcn, dataset, 0),
        }
    )


class DefaultFit:
    params = ("cora", "citeseer", "pubmed", "amazon_photo", "coauthor_cs")
    param_names = ("graph",)
    timeout = 900
    unit = "speedup"

    def track_speedup_over_gcn(self, name: str) -> float:
        seconds = measure_fit_seconds(name)
        return seconds["gcn"] / seconds["with y_val"]
