"""Reference distributions, computed by enumerating every graph on a few nodes."""

from itertools import product

import numpy as np
from scipy.special import softmax, xlogy

PRIORS = ["bernoulli", "fixed_degree", "fixed_edges"]


def compute_dense_laplacian(graphs):
    symmetric = (graphs + np.swapaxes(graphs, -1, -2)) / 2
    return symmetric.sum(axis=-1)[..., None] * np.eye(symmetric.shape[-1]) - symmetric


def compute_log_pdet(laplacians):
    eigenvalues = np.linalg.eigvalsh(laplacians)
    return np.log(np.where(eigenvalues > 1e-9, eigenvalues, 1)).sum(axis=-1)


class Enumeration:
    """A multigraph occurs once per ordering of its edges (the multinomial coefficient)."""

    def __init__(self, prior, degrees):
        n = len(degrees)
        pairs = np.flatnonzero(1 - np.eye(n))
        if prior == "bernoulli":
            flat = np.zeros((2 ** len(pairs), n * n))
            flat[:, pairs] = list(product([0, 1], repeat=len(pairs)))
        else:
            choices = [
                pairs[pairs // n == node] if prior == "fixed_degree" else pairs
                for node in np.repeat(np.arange(n), degrees)
            ]
            flat = np.eye(n * n)[np.array(list(product(*choices)))].sum(axis=1)
        self.graphs = flat.reshape(-1, n, n)
        self.log_pdets = compute_log_pdet(compute_dense_laplacian(self.graphs))

    def compute_distribution(self, weights, power=0):
        return softmax(
            xlogy(self.graphs, weights).sum(axis=(1, 2)) + power * self.log_pdets
        )

    def compute_distribution_from_means(self, means, prior, power=0):
        if prior != "bernoulli":
            return self.compute_distribution(means, power)
        log_likelihoods = xlogy(self.graphs, means) + xlogy(1 - self.graphs, 1 - means)
        return softmax(log_likelihoods.sum(axis=(1, 2)) + power * self.log_pdets)

    def compute_mean(self, probabilities):
        return np.tensordot(probabilities, self.graphs, 1)

    def compute_chi_square_z(self, probabilities, samples):
        """Return the z-score of Pearson's chi-square statistic for `samples`."""
        all_graphs = np.concatenate([self.graphs, samples]).reshape(
            len(probabilities) + len(samples), -1
        )
        graph_ids = np.unique(all_graphs, axis=0, return_inverse=True)[1]
        expected = len(samples) * np.bincount(
            graph_ids[: len(probabilities)], probabilities, graph_ids.max() + 1
        )
        observed = np.bincount(graph_ids[len(probabilities) :], minlength=len(expected))
        assert not observed[expected == 0].any()
        # Pool rare graphs into bins with an expected count of about 10.
        order = np.argsort(expected)
        bins = np.unique(np.cumsum(expected[order]) // 10, return_inverse=True)[1]
        expected, observed = (
            np.bincount(bins, expected[order]),
            np.bincount(bins, observed[order]),
        )
        return (np.sum((observed - expected) ** 2 / expected) - len(observed)) / np.sqrt(
            2 * len(observed)
        )
