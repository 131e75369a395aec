"""Dense NumPy reference implementations of the kernels."""

import numpy as np
from scipy.special import softmax


def normalize_channels(channels, norm_offset=0.0):
    """Return channels / sqrt(|channels|^2 + norm_offset), with norms over the last axis."""
    sq_norms = (channels**2).sum(axis=-1, keepdims=True) + norm_offset
    return np.where(sq_norms > 1e-12, channels / np.sqrt(np.maximum(sq_norms, 1e-12)), 0)


def compute_routing(z, graph, n_iterations, temperature=1.0):
    """Return the routed features and the routing weights of the last iteration.

    These are equations 4 and 5 of the IPGDN paper. `z` is (n_nodes, n_channels, n_dims).
    """
    nodes, neighbors = graph.tocoo().coords
    e = z
    for _ in range(n_iterations):
        routing_weights = softmax(
            (z[neighbors] * e[nodes]).sum(axis=2) / temperature, axis=1
        )
        aggregated = z.copy()
        np.add.at(
            aggregated,
            nodes,
            (graph.data[:, None] * routing_weights)[..., None] * z[neighbors],
        )
        e = normalize_channels(aggregated)
    return e, routing_weights


def compute_kernel(kernel, sq_distances):
    """Return K and the force coefficient -d log K / d(sq_distances)."""
    a, b, offset, power = (kernel[name] for name in ("a", "b", "offset", "power"))
    if kernel["gaussian"]:
        return np.exp(-a * sq_distances), np.full_like(sq_distances, a)
    sq_distances = sq_distances + (1e-8 if b != 1 or offset == 0 else 0)
    base = offset + a * sq_distances**b
    return base**-power, power * a * b * sq_distances ** (b - 1) / base


def compute_pair_terms(kernel, targets, sources):
    """Return the coordinate differences, K and the force coefficients of all pairs."""
    deltas = targets[:, None] - sources[None]
    return deltas, *compute_kernel(kernel, (deltas**2).sum(axis=2))


def compute_repulsion(kernel, points, masses, query_points=None):
    """Return the sums and forces of `BarnesHutTree.compute_forces`, computed exactly."""
    deltas, values, force_coefficients = compute_pair_terms(
        kernel, points if query_points is None else query_points, points
    )
    if kernel["odds"]:
        values = kernel["odds"] * values / (1 + kernel["odds"] * values)
    values = values * masses
    if query_points is None:
        np.fill_diagonal(values, 0)
    return values.sum(axis=1), np.einsum("ij,ijk->ik", values * force_coefficients, deltas)


def compute_embedding_posterior(prior, kernel, embedding, P):
    """Return the posterior edge expectations Q of `embedding` under `prior`."""
    K = compute_pair_terms(kernel, embedding, embedding)[1]
    np.fill_diagonal(K, 0)
    if prior == "bernoulli":
        return kernel["odds"] * K / (1 + kernel["odds"] * K)
    if prior == "fixed_degree":
        return P.sum(axis=1, keepdims=True) * K / K.sum(axis=1, keepdims=True)
    return P.sum() * K / K.sum()
