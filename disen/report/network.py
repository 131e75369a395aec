"""The edges and the layouts of a report, in the JSON form that the scripts read."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core import FloatArray
from ..graph import check_graph
from ..graph.edge_table import EdgeTable
from ..graph.relations import factorize_relations
from ..graph.schema import MAX_RELATIONS
from ..io import Dataset
from .color_mappings import ColorMapping, encode_base64, encode_categorical

# About 6 MB of the page.
MAX_STORED_EDGES = 400_000
GRAPH_CAPTION = "Positions come from the edges alone: no label or feature shaped them."
SUPERVISED_CAPTION = (
    "Positions come from the model's embedding. The labels shaped it, so separated groups "
    "are no evidence of accuracy."
)
LINK_CAPTION = (
    "Positions come from the model's embedding, which was fitted to these edges, so short "
    "edges are no evidence of accuracy."
)
UNSUPERVISED_CAPTION = "Nearby points are similar."


class EdgeColoring(NamedTuple):
    """A category for each node pair of `endpoints`, which has shape (n_edges, 2)."""

    name: str
    categories: Sequence[str]
    endpoints: NDArray[np.integer]
    codes: NDArray[np.integer]


def read_edge_table(data: Dataset, directed: bool | Literal["auto"]) -> EdgeTable | None:
    """Return the edges of `data`. An embedding accepts more relations than a `Graph`."""
    if (edges := data.edges) is None:
        return None
    if len(factorize_relations([edges])[0]) > MAX_RELATIONS:
        edges = replace(edges, relations=None)
    return EdgeTable.from_graph(check_graph(edges, len(data.ids), directed=directed))


def select_stored_edges(edges: EdgeTable, explained_nodes: Collection[int]) -> EdgeTable:
    """Return a sample in random order, of which the page can draw any prefix.

    The remaining edges of `explained_nodes` follow it, so that their lists are complete.
    """
    sample, nodes = edges.sample(MAX_STORED_EDGES), list(explained_nodes)
    if len(sample) == len(edges):
        return sample
    sample_mask, edge_mask = (
        np.isin(table.sources, nodes) | np.isin(table.targets, nodes)
        for table in (sample, edges)
    )
    columns = {
        name: np.append(
            getattr(sample, name)[~sample_mask], getattr(edges, name)[edge_mask]
        )
        for name in ("sources", "targets", "weights", "relation_indices")
    }
    return replace(sample, **columns)  # type: ignore[arg-type]


def describe_edges(edges: EdgeTable, n_stored: int) -> str:
    count = f"All {len(edges):,} edges"
    if n_stored < len(edges):
        count = f"A sample of {n_stored:,} of the {len(edges):,} edges"
    return f"{count}{', with their relations' * bool(edges.relation_names)}."


def encode_layouts(
    embedding: FloatArray, graph_coordinates: FloatArray | None, caption: str
) -> list[dict[str, str]]:
    """Return the layouts. The page opens with the first, which no target has shaped."""
    layouts = [_encode_layout("embedding", caption, embedding)]
    if graph_coordinates is not None:
        graph_layout = _encode_layout("graph", GRAPH_CAPTION, graph_coordinates)
        layouts.insert(1 if caption == UNSUPERVISED_CAPTION else 0, graph_layout)
    return layouts


def _encode_layout(name: str, caption: str, coordinates: FloatArray) -> dict[str, str]:
    coordinates = np.pad(coordinates, [(0, 0), (0, 1)])  # y = 0 for a 1-D embedding
    x, y = (encode_base64(coordinates[:, axis], "<f4") for axis in (0, 1))
    return {"name": name, "caption": caption, "x": x, "y": y}


def encode_edges(
    edges: EdgeTable, stored: EdgeTable, colorings: Sequence[EdgeColoring]
) -> dict[str, object]:
    """Encode the `stored` rows, with the degrees and the count of all `edges`."""
    mappings = [_encode_coloring(coloring, stored) for coloring in colorings]
    if edges.relation_names:
        mappings.insert(
            0, encode_categorical("relation", edges.relation_names, stored.relation_indices)
        )
    return {
        "sources": encode_base64(stored.sources, "<i4"),
        "targets": encode_base64(stored.targets, "<i4"),
        "degrees": encode_base64(edges.compute_degrees(), "<i4"),
        "totalCount": len(edges),
        "isDirected": edges.is_directed,
        "colorMappings": mappings,
    }


def _encode_coloring(coloring: EdgeColoring, edges: EdgeTable) -> ColorMapping:
    shape = edges.n_nodes, edges.n_nodes
    pairs, first = np.unique(np.sort(coloring.endpoints), axis=0, return_index=True)
    lookup = sparse.csr_array((coloring.codes[first] + 1, tuple(pairs.T)), shape=shape)
    low, high = np.sort([edges.sources, edges.targets], axis=0)
    return encode_categorical(coloring.name, coloring.categories, lookup[low, high] - 1)
