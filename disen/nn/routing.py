"""Neighborhood routing layers."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from .. import _core
from .._core import FloatArray
from .._core.memory import MAX_LANES
from ..graph import KernelCSR
from .config import ModelConfig
from .layers import Workspace


def _get_inverse_temperature(n_iterations: int, temperature: float) -> float:
    return 1 / temperature if n_iterations else 0


def build_router(
    workspace: Workspace,
    adjacency: KernelCSR,
    n_iterations: int,
    temperature: float,
    routing_prior: FloatArray | None = None,
    *,
    normalize_output: bool = True,
) -> _core.routing.Router:
    """Return the routing kernel. With `n_iterations=0` the routing weights are uniform."""
    channels, padded_prior = workspace.channels, None
    if routing_prior is not None and n_iterations:
        padded_prior = _core.zeros(len(routing_prior) + MAX_LANES, channels.stride)
        padded_prior[:, : channels.n_channels] = 1
        padded_prior[: len(routing_prior), : channels.n_channels] = routing_prior
    return _core.routing.Router(
        *adjacency,
        channels.n_channels,
        channels.stride,
        channels.width,
        max(n_iterations, 1),
        _get_inverse_temperature(n_iterations, temperature),
        workspace.n_threads,
        padded_prior,
        normalize_output,
    )


class RoutingConv:
    """The mean output of `n_layers` stacked routing layers.

    Each layer's output is (1 - restart_probability) * routed + restart_probability * input.
    """

    def __init__(
        self,
        workspace: Workspace,
        router: _core.routing.Router,
        n_layers: int,
        restart_probability: float,
    ) -> None:
        self.workspace, self.router = workspace, router
        self.n_layers, self.restart_probability = n_layers, restart_probability
        self.output = workspace.allocate_rows()
        self.activations = (
            self._allocate_activations(n_layers) if workspace.requires_grad else None
        )

    def _allocate_activations(self, n_buffers: int) -> list[FloatArray]:
        if self.n_layers == 1:
            return [self.output]
        buffers = [self.workspace.allocate_rows() for _ in range(n_buffers)]
        return [buffers[depth % n_buffers] for depth in range(self.n_layers)]

    @cached_property
    def gradient_buffers(self) -> list[FloatArray]:
        return [self.workspace.allocate_rows() for _ in range(min(self.n_layers, 3))]

    def _iterate_layers(
        self,
        routing_weights: FloatArray | Sequence[FloatArray] | None = None,
        inverse_norms: FloatArray | None = None,
    ) -> Iterator[None]:
        """Run the layers. Each writes its entry of the optional arguments."""
        layer_input = self.input
        for depth, out in enumerate(self.activations or self._allocate_activations(2)):
            self.router.forward(
                layer_input,
                out,
                None if routing_weights is None else routing_weights[depth],
                self.input,
                self.restart_probability,
                None if out is self.output else self.output,
                depth > 0,
                1 / self.n_layers,
                None if inverse_norms is None else inverse_norms[depth],
            )
            layer_input = out
            yield

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        self.input = x
        for _ in self._iterate_layers():
            pass
        return self.output

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        assert self.activations is not None
        layer_inputs = [self.input, *self.activations[:-1]]
        grad_input, *buffers = self.gradient_buffers
        grad_input.fill(0)
        # The kernel zeroes `grad_from_next_layer`, so the other buffers start at zero too.
        grad_from_next_layer = None
        for depth in reversed(range(self.n_layers)):
            grad_layer_input = buffers[depth % len(buffers)] if depth else grad_input
            self.router.backward(
                layer_inputs[depth],
                grad_output,
                grad_layer_input,
                1 / self.n_layers,
                grad_from_next_layer,
                self.restart_probability,
                grad_input,
            )
            grad_from_next_layer = grad_layer_input
        return grad_input

    def add_routing_weights(self, total: FloatArray) -> None:
        """Add each layer's final routing weights, for the last input, to `total`."""
        routing_weights = _core.zeros(len(total), self.workspace.channels.stride)
        for _ in self._iterate_layers([routing_weights] * self.n_layers):
            total += routing_weights[:, : total.shape[1]]


class SymmetricRoutingConv(RoutingConv):
    """A `RoutingConv` of at most one iteration, on a symmetric graph and without a prior.

    It saves the routing weights, for a backward pass that is about three times as fast.
    """

    def __init__(
        self, workspace: Workspace, adjacency: KernelCSR, config: ModelConfig
    ) -> None:
        routing = config.n_routing_iter, config.temperature
        router = build_router(workspace, adjacency, *routing)
        super().__init__(workspace, router, config.n_layers, config.restart)
        self.adjacency = adjacency
        self.inverse_temperature = _get_inverse_temperature(*routing)
        self.routing_weights, self.inverse_norms = (
            _core.zeros(config.n_layers, n_rows + MAX_LANES, workspace.channels.stride)
            for n_rows in (len(adjacency.indices), workspace.n_nodes)
        )
        self.grad_sums = _core.zeros(2, *self.output.shape)
        self.grad_input = workspace.allocate_rows()

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        self.input = x
        for _ in self._iterate_layers(self.routing_weights, self.inverse_norms):
            pass
        return self.output

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        assert self.activations is not None
        self.grad_input.fill(0)
        _core.symmetric_routing.backward(
            *self.adjacency,
            self.inverse_temperature,
            self.restart_probability,
            [self.input, *self.activations],
            self.routing_weights,
            self.inverse_norms,
            grad_output,
            self.grad_sums,
            self.grad_input,
            self.workspace.n_threads,
        )
        return self.grad_input


def build_routing_conv(
    workspace: Workspace,
    adjacency: KernelCSR,
    config: ModelConfig,
    routing_prior: FloatArray | None,
) -> RoutingConv:
    """Return the fastest implementation of the routing layers of `config`."""
    channels, n_nodes = workspace.channels, workspace.n_nodes
    if (
        workspace.requires_grad
        and config.n_routing_iter <= 1
        and routing_prior is None
        and _core.symmetric_routing.supports_layout(channels.stride, channels.width)
        and _core.subgraphs.compute_asymmetry_checksum(*adjacency, 0, n_nodes) == 0
    ):
        return SymmetricRoutingConv(workspace, adjacency, config)
    router = build_router(
        workspace, adjacency, config.n_routing_iter, config.temperature, routing_prior
    )
    return RoutingConv(workspace, router, config.n_layers, config.restart)
