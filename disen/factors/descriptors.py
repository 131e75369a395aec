"""Numbers that describe how an edge is embedded in its graph."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _core
from .._core import FloatArray
from ..graph.pairs import Pairs, PathCounts
from .profiles import ProfiledGraph

# The weight of a pair's own values in their mean over its triangles.
OWN_WEIGHT = 0.01


class Descriptors(NamedTuple):
    """Arrays with one row per pair.

    Attributes
    ----------
    paths : PathCounts
    own : array of shape (n_pairs, 4)
        The logarithms of the common neighbors and of the lower degree, the Jaccard index,
        and the cosine of the features.
    around : array of shape (n_pairs, 4)
        The mean of those over the edges that form a triangle with the pair.
    """

    paths: PathCounts
    own: FloatArray
    around: FloatArray


class EdgeDescriber:
    """Compute the descriptors of any pair as if it were an edge of `data`."""

    def __init__(self, data: ProfiledGraph) -> None:
        self.data, self.graph = data, data.graph

    def _stack_own_values(self, pairs: Pairs, paths: PathCounts) -> FloatArray:
        columns = [
            np.log1p(paths.common_neighbors),
            np.log1p(paths.low_degree),
            paths.jaccard,
            self.data.compare_features(pairs)[0],
            np.ones(len(pairs)),
        ]
        return np.stack(columns, axis=1, dtype=_core.real)

    @cached_property
    def edge_values(self) -> FloatArray:
        """`Descriptors.own` for each edge, followed by a column of ones."""
        return self._stack_own_values(self.graph.edges, self.graph.edge_paths)

    def describe_pairs(self, pairs: Pairs) -> Descriptors:
        graph = self.graph
        paths = graph.edge_paths if pairs is graph.edges else graph.count_paths(pairs)
        own = self._stack_own_values(pairs, paths)
        sums = graph.sum_over_triangles(self.edge_values, pairs) + OWN_WEIGHT * own
        return Descriptors(paths, own[:, :-1], sums[:, :-1] / sums[:, -1:])
