"""Node profiles: a short dense summary of the features, and its smoothed versions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from .._utils.batches import subsample_rows
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph.pairs import PairGraph, Pairs, compute_pair_dots

MAX_PROFILE_DIM = 128
MAX_PROJECTION_ROWS = 20_000
N_POWER_ITERATIONS, N_OVERSAMPLES = 2, 16
NEAR_HOPS, FAR_HOPS = 2, 6


@dataclass(frozen=True)
class ProfileProjection:
    """The principal axes of the features, after weighting rare columns up.

    Attributes
    ----------
    axes : array of shape (n_features, n_dims)
        Includes the column weights. `n_dims` is padded to the SIMD width.
    offset : array of shape (n_dims,)
        The projection of the mean row.
    """

    axes: FloatArray
    offset: FloatArray

    @classmethod
    def fit(cls, rows: FeatureMatrix, rng: np.random.Generator) -> Self:
        """Run a randomized PCA on scaled feature `rows`, without centering sparse ones."""
        sample = subsample_rows(rows, MAX_PROJECTION_ROWS)
        weights = _compute_column_weights(sample)[:, None]
        mean = np.asarray(sample.mean(axis=0), _core.real)
        n_dims = min(MAX_PROFILE_DIM, *sample.shape)
        basis = rng.standard_normal((sample.shape[1], n_dims + N_OVERSAMPLES))
        for _ in range(N_POWER_ITERATIONS + 1):
            weighted = (weights * basis).astype(_core.real)
            basis = np.linalg.qr(
                weights * (sample.T @ (sample @ weighted - mean @ weighted))
            ).Q
        weighted = (weights * basis).astype(_core.real)
        scores = np.asarray(sample @ weighted - mean @ weighted, np.float64)
        rotation = np.linalg.eigh(scores.T @ scores).eigenvectors[:, ::-1][:, :n_dims]
        axes = _core.zeros(sample.shape[1], round_up(n_dims))
        axes[:, :n_dims] = weighted @ rotation
        return cls(axes, mean @ axes)

    def transform(self, rows: FeatureMatrix) -> FloatArray:
        """Return the profiles, (n_nodes, n_dims), whose norms are about 1 or less."""
        profiles = _core.zeros(rows.shape[0], len(self.offset))
        profiles[:] = rows @ self.axes - self.offset
        return profiles

    def state_dict(self) -> State:
        return {"axes": self.axes, "offset": self.offset}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            offset = reader.read_array("offset", (None,))
            n_dims = len(offset)
            reader.check("offset", 0 < n_dims == round_up(n_dims), "have a padded length")
            return cls(reader.read_array("axes", (None, n_dims)), offset)


def _compute_column_weights(rows: FeatureMatrix) -> FloatArray:
    """Return inverse document frequencies that preserve the total squared norm.

    The weight tends to 1 as a column's density does, so dense columns are unchanged.
    """
    matrix, n_rows = sparse.csr_array(rows), rows.shape[0]
    counts = np.bincount(matrix.indices, matrix.data != 0, rows.shape[1])
    energies = np.bincount(matrix.indices, matrix.data**2, rows.shape[1])
    sparsity, squared_idf = 1 - counts / n_rows, np.log((n_rows + 1) / (counts + 1)) ** 2
    gain = (energies @ sparsity) / (energies @ (sparsity * squared_idf) + 1e-30)
    return np.asarray(np.sqrt(1 - sparsity + gain * sparsity * squared_idf), _core.real)


def draw_random_profiles(n_nodes: int, seed: int) -> FloatArray:
    """Return profiles for nodes without features. Smoothing makes them structural.

    A node's profile does not depend on the number of nodes after it.
    """
    profiles = _core.zeros(n_nodes, MAX_PROFILE_DIM)
    np.random.default_rng(seed).standard_normal(out=profiles, dtype=profiles.dtype)
    profiles /= np.sqrt(MAX_PROFILE_DIM, dtype=profiles.dtype)
    return profiles


def _normalize_rows(rows: FloatArray) -> FloatArray:
    normalized = _core.zeros(*rows.shape)
    np.subtract(rows, rows.mean(axis=0), out=normalized)
    normalized *= (np.einsum("ij,ij->i", normalized, normalized)[:, None] + 1e-10) ** -0.5
    return normalized


class ProfiledGraph:
    """A graph with its nodes' profiles.

    Attributes
    ----------
    graph : PairGraph
    profiles : array of shape (n_nodes, n_dims)
    has_features : bool
        False if the profiles are random, and so mean nothing until they are smoothed.
    """

    def __init__(self, graph: PairGraph, profiles: FloatArray, has_features: bool) -> None:
        self.graph, self.profiles, self.has_features = graph, profiles, has_features

    def select_edges(self, is_kept: NDArray[np.bool_]) -> ProfiledGraph:
        """Return the same nodes with the edges in the mask `is_kept`."""
        graph = self.graph.select_edges(is_kept)
        return ProfiledGraph(graph, self.profiles, self.has_features)

    @cached_property
    def smoothed(self) -> tuple[FloatArray, FloatArray]:
        """The centered unit-length profiles after NEAR_HOPS and after FAR_HOPS."""
        near = self.graph.smooth(self.profiles, NEAR_HOPS)
        far = self.graph.smooth(near, FAR_HOPS - NEAR_HOPS)
        return _normalize_rows(near), _normalize_rows(far)

    @cached_property
    def _squared_norms(self) -> FloatArray:
        return np.asarray(np.einsum("ij,ij->i", self.profiles, self.profiles))

    def compare_features(self, pairs: Pairs) -> tuple[FloatArray, FloatArray]:
        """Return the cosine and the squared distance of each pair's own profiles."""
        if not self.has_features:
            return _core.zeros(len(pairs)), _core.zeros(len(pairs))
        dots = compute_pair_dots(self.profiles, pairs, self.graph.n_threads)[:, 0]
        left, right = self._squared_norms[pairs.T]
        return dots / np.sqrt(left * right + 1e-12), (left + right - 2 * dots).clip(0)

    def compare_neighborhoods(self, pairs: Pairs) -> list[FloatArray]:
        """Return the cosine of each pair's `smoothed` profiles, near and far."""
        n_threads = self.graph.n_threads
        return [compute_pair_dots(rows, pairs, n_threads)[:, 0] for rows in self.smoothed]
