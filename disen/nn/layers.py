"""The layers that do not route.

`forward` takes the input, the flat weights and a dropout seed, which is None outside
training. `backward` takes the gradient with respect to the output, which it may overwrite,
and writes the gradients of its parameters into `gradients`. Buffers are allocated once.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from ..graph import CSRArray, to_kernel_csr
from .channels import ChannelLayout
from .features import NO_DROPOUT, DropoutState, Features
from .parameters import ParameterLayout

# A sum over the nodes has at most this many partial sums, whatever the thread count.
MAX_PARTIAL_SUMS = 32
SEED_INCREMENT = 0x9E3779B9


class Layer(Protocol):
    def forward(
        self, x: FloatArray, weights: FloatArray, seed: int | None
    ) -> FloatArray: ...
    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray: ...


class Workspace:
    """The sizes and the parameter layout that the layers of one network share.

    Without `requires_grad`, layers keep no activations for a backward pass.
    """

    def __init__(
        self,
        n_nodes: int,
        channels: ChannelLayout,
        n_threads: int,
        requires_grad: bool = True,
        n_outputs: int = 0,
    ) -> None:
        self.n_nodes, self.channels, self.n_threads = n_nodes, channels, n_threads
        self.requires_grad, self.n_outputs = requires_grad, n_outputs
        self.n_partial_sums = min(n_nodes // 512 + 1, MAX_PARTIAL_SUMS)
        self.column_mask = channels.create_column_mask()
        self.parameters = ParameterLayout()

    def allocate_rows(self) -> FloatArray:
        """Return zeros of shape (n_nodes, channels.width)."""
        return _core.zeros(self.n_nodes, self.channels.width)


def derive_seed(seed: int | None, layer_index: int) -> int | None:
    """Return the dropout seed of the layer that is `layer_index` positions further on."""
    return None if seed is None else (seed + layer_index * SEED_INCREMENT) % 2**32


def forward_layers(
    layers: Sequence[Layer], x: FloatArray, weights: FloatArray, seed: int | None
) -> FloatArray:
    for index, layer in enumerate(layers):
        x = layer.forward(x, weights, derive_seed(seed, index))
    return x


def backward_layers(
    layers: Sequence[Layer],
    gradient: FloatArray,
    weights: FloatArray,
    gradients: FloatArray,
) -> FloatArray:
    for layer in reversed(layers):
        gradient = layer.backward(gradient, weights, gradients)
    return gradient


def initialize_glorot(
    matrix: FloatArray, channels: ChannelLayout, rng: np.random.Generator
) -> None:
    """Draw Glorot-uniform values. The padding columns stay zero."""
    values = channels.view(matrix)
    bound = math.sqrt(6 / (len(values) + values[0].size))
    values[:] = rng.uniform(-bound, bound, values.shape)


class Linear:
    """dropout(x) @ weight, where x is `features` or, if that is None, the layer's input."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        features: Features | None,
        dropout_rate: float,
    ) -> None:
        self.workspace, self.dropout_rate = workspace, dropout_rate
        self.is_input_layer = features is not None
        self.output = workspace.allocate_rows()
        self.inputs = features or Features(self.output, 0)
        self.weight = workspace.parameters.add(
            f"{name}.weight", self.inputs.n_columns, workspace.channels.width
        )

    @cached_property
    def partial_sums(self) -> FloatArray:
        is_dense = isinstance(self.inputs.rows, np.ndarray)
        return _core.zeros(self.workspace.n_partial_sums * is_dense, *self.weight.shape)

    def initialize(self, weights: FloatArray, rng: np.random.Generator) -> None:
        channels, matrix = self.workspace.channels, self.weight(weights)
        initialize_glorot(matrix, channels, rng)
        if not self.is_input_layer:  # zero the rows that multiply the input's padding
            matrix *= self.workspace.column_mask[:, None]

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        self.dropout = NO_DROPOUT if seed is None else DropoutState(self.dropout_rate, seed)
        if not self.is_input_layer:
            self.inputs.set_rows(x)
        self.inputs.matmul(
            self.weight(weights), self.output, self.workspace.n_threads, self.dropout
        )
        return self.output

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        n_threads = self.workspace.n_threads
        self.inputs.rmatmul(
            grad_output, self.weight(gradients), self.partial_sums, n_threads, self.dropout
        )
        if self.is_input_layer:
            return grad_output
        grad_input = self.output  # the later layers no longer need the activations
        _core.linalg.matmul(
            grad_output, self.weight(weights), grad_input, n_threads, transpose_b=True
        )
        if self.dropout.rate:
            _core.rowwise.apply_dropout(grad_input, grad_input, *self.dropout, n_threads)
        return grad_input


class BiasActivation:
    """Add a bias and, if `relu`, apply a ReLU, in place."""

    def __init__(self, workspace: Workspace, name: str, relu: bool) -> None:
        width = workspace.channels.width
        self.n_threads, self.lower_bound = workspace.n_threads, 0 if relu else -math.inf
        self.bias = workspace.parameters.add(f"{name}.bias", 1, width)
        self.partial_sums = _core.zeros(workspace.n_partial_sums, width)

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        _core.rowwise.apply_bias_activation(
            x, self.bias(weights)[0], self.lower_bound, self.n_threads
        )
        self.output = x
        return x

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        _core.rowwise.backward_bias_activation(
            self.output, self.lower_bound, grad_output, self.partial_sums, self.n_threads
        )
        self.partial_sums.sum(axis=0, out=self.bias(gradients)[0])
        return grad_output


class Dropout:
    """Inverted dropout of single values."""

    def __init__(self, workspace: Workspace, rate: float) -> None:
        self.workspace, self.rate = workspace, rate

    @cached_property
    def output(self) -> FloatArray:
        return self.workspace.allocate_rows()

    def _apply_mask(self, values: FloatArray, seed: int) -> FloatArray:
        _core.rowwise.apply_dropout(
            values, self.output, self.rate, seed, self.workspace.n_threads
        )
        return self.output

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        self.seed = seed if self.rate else None
        return x if self.seed is None else self._apply_mask(x, self.seed)

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        return self.forward(grad_output, weights, self.seed)


class NodeDropout(Dropout):
    """Zero whole rows in place, so that those nodes are predicted from their neighbors."""

    def _apply_mask(self, values: FloatArray, seed: int) -> FloatArray:
        _core.rowwise.drop_rows(values, self.rate, seed, self.workspace.n_threads)
        return values


class ChannelNorm:
    """Normalize each channel z to z / sqrt(||z||^2 + offset)."""

    def __init__(self, workspace: Workspace, offset: float) -> None:
        self.n_threads, self.stride = workspace.n_threads, workspace.channels.stride
        self.offset = offset
        self.buffer = workspace.allocate_rows() if workspace.requires_grad else None
        self.inverse_norms = _core.zeros(workspace.n_nodes, round_up(self.stride))

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        self.output = x if self.buffer is None else self.buffer
        _core.channel_norm.forward(
            x, self.stride, self.offset, self.output, self.inverse_norms, self.n_threads
        )
        return self.output

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        _core.channel_norm.backward(
            self.output, self.inverse_norms, self.stride, grad_output, self.n_threads
        )
        return grad_output


class GCNConv:
    """The product with D^-1/2 (A + I) D^-1/2."""

    def __init__(self, workspace: Workspace, adjacency: CSRArray) -> None:
        with_self_loops = adjacency + sparse.eye_array(adjacency.shape[0])
        scale = sparse.diags_array(with_self_loops.sum(axis=1) ** -0.5)
        self.matrix = to_kernel_csr(sparse.csr_array(scale @ with_self_loops @ scale))
        self.n_threads = workspace.n_threads
        self.output, self.grad_input = workspace.allocate_rows(), workspace.allocate_rows()

    def _multiply(self, values: FloatArray, out: FloatArray) -> FloatArray:
        _core.linalg.spmm(*self.matrix, values, out, *NO_DROPOUT, False, self.n_threads)
        return out

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        return self._multiply(x, self.output)

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        return self._multiply(grad_output, self.grad_input)  # training graphs are symmetric


class LinearHead:
    """weight @ x.T, of shape (n_outputs, padded n_nodes), as the softmax kernels need."""

    def __init__(self, workspace: Workspace, name: str, n_outputs: int) -> None:
        self.workspace = workspace
        self.weight = workspace.parameters.add(
            f"{name}.weight", n_outputs, workspace.channels.width
        )
        self.output = _core.zeros(n_outputs, round_up(workspace.n_nodes))
        self.partial_sums = _core.zeros(workspace.n_partial_sums, *self.weight.shape)

    @cached_property
    def grad_input(self) -> FloatArray:
        return self.workspace.allocate_rows()

    def initialize(self, weights: FloatArray, rng: np.random.Generator) -> None:
        initialize_glorot(self.weight(weights), self.workspace.channels, rng)

    def forward(self, x: FloatArray, weights: FloatArray, seed: int | None) -> FloatArray:
        self.input = x
        _core.linalg.matmul(
            x,
            self.weight(weights),
            self.output,
            self.workspace.n_threads,
            transpose_b=True,
            transpose_out=True,
        )
        return self.output

    def backward(
        self, grad_output: FloatArray, weights: FloatArray, gradients: FloatArray
    ) -> FloatArray:
        n_threads = self.workspace.n_threads
        _core.linalg.matmul_reduce(
            grad_output, self.input, self.partial_sums, n_threads, transpose_a=True
        )
        self.partial_sums.sum(axis=0, out=self.weight(gradients))
        _core.linalg.matmul(
            grad_output, self.weight(weights), self.grad_input, n_threads, transpose_a=True
        )
        return self.grad_input
