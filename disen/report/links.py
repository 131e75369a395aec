"""The edges that a link model recommends, as the page displays them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..graph import CSRArray
from .color_mappings import encode_base64
from .tables import MAX_LISTED_NODES, Cell, NodeLink, Table

MAX_LISTED_LINKS = 4 * MAX_LISTED_NODES
MAX_LINKS_PER_NODE = 5
# About 3 MB of the page.
MAX_STORED_LINKS = 300_000
MAX_NAMED_NEIGHBORS = 3


def encode_links(
    pairs: NDArray[np.integer], scores: FloatArray, n_nodes: int
) -> dict[str, object]:
    """Encode each source's best targets as a row of `count` entries, padded with -1."""
    count = min(MAX_LINKS_PER_NODE, max(MAX_STORED_LINKS // n_nodes, 1))
    order = np.lexsort([-scores, pairs[:, 0]])
    sources = pairs[order, 0]
    ranks = np.arange(len(order)) - np.searchsorted(sources, sources)
    entries, kept = (sources[ranks < count], ranks[ranks < count]), order[ranks < count]
    targets, values = np.full((n_nodes, count), -1), np.zeros((n_nodes, count))
    targets[entries], values[entries] = pairs[kept, 1], scores[kept]
    return {
        "count": count,
        "targets": encode_base64(targets, "<i4"),
        "scores": encode_base64(values, "<f4"),
    }


def select_listed_links(pairs: NDArray[np.integer], scores: FloatArray) -> NDArray[np.intp]:
    """Return the indices of the best pairs. Both endpoints may recommend the same pair."""
    order = np.argsort(-scores, kind="stable")[: 2 * MAX_LISTED_LINKS]
    first_indices = np.unique(np.sort(pairs[order]), axis=0, return_index=True)[1]
    return order[np.sort(first_indices)[:MAX_LISTED_LINKS]]


def build_link_table(
    pairs: NDArray[np.integer],
    scores: FloatArray,
    relations: Sequence[str],
    adjacency: CSRArray,
    ids: NDArray[np.object_],
) -> Table:
    """Return a row per pair. `relations` has each one's most probable relation, or none."""
    degrees, rows = np.diff(adjacency.indptr), list[list[Cell]]()
    for index, pair in enumerate(pairs.tolist()):
        common = np.intersect1d(adjacency[pair[:1]].indices, adjacency[pair[1:]].indices)
        named = common[np.argsort(degrees[common], kind="stable")[:MAX_NAMED_NEIGHBORS]]
        n_others = len(common) - len(named)
        text = ", ".join(ids[named]) + f" and {n_others:,} more" * (n_others > 0)
        rows.append([*map(NodeLink, pair), f"{scores[index]:.2f}"])
        rows[-1] += [*relations[index : index + 1], text or "none"]
    return Table(
        "Predicted edges",
        "A score is the logarithm of how many times likelier the pair is to be a missing "
        "edge than a random pair. The common neighbors are evidence that the model reads, "
        "with the lowest degree first.",
        ["source", "target", "score", *["relation"] * bool(relations), "common neighbors"],
        rows,
    )
