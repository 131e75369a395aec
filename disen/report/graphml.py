"""GraphML output, for Gephi and Cytoscape."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import IO, Any
from xml.sax.saxutils import XMLGenerator
from xml.sax.xmlreader import AttributesImpl

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.files import Writer
from ..graph.edge_table import EdgeTable
from .page import Report

NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
# In pixels, between the nodes of a uniform layout.
POINT_SPACING = 60
# XML 1.0 cannot represent these, not even as character references, so they are escaped.
ILLEGAL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def make_graphml_writer(
    report: Report, coordinates: FloatArray, graph_coordinates: FloatArray | None
) -> Writer:
    """Return a writer of the report's nodes and of all edges.

    Gephi and Cytoscape read `x` and `y`, the graph's layout if it has one, as positions.
    """
    positions = coordinates if graph_coordinates is None else graph_coordinates
    positions = np.pad(positions, [(0, 0), (0, 1)])[:, :2].astype(float)
    positions *= POINT_SPACING * np.sqrt(len(positions)) / (np.ptp(positions) or 1)
    columns = {"x": positions[:, 0], "y": positions[:, 1]}
    columns |= zip(
        ("embedding x", "embedding y"), coordinates.T.astype(float), strict=False
    )
    columns |= report.node_columns
    return partial(
        _write_graphml,
        ids=report.data.ids.tolist(),
        node_columns=columns,
        edges=report.edges,
    )


def _escape_illegal_characters(text: str) -> str:
    return ILLEGAL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def _write_graphml(
    file: IO[bytes],
    ids: list[str],
    node_columns: Mapping[str, NDArray[Any]],
    edges: EdgeTable | None,
) -> None:
    """Write one element at a time. None and NaN in `node_columns` are omitted."""
    writer = XMLGenerator(file, "utf-8", short_empty_elements=True)

    def start_element(tag: str, attributes: Mapping[str, str]) -> None:
        escaped = {key: _escape_illegal_characters(attributes[key]) for key in attributes}
        writer.startElement(tag, AttributesImpl(escaped))

    def write_element(
        tag: str, attributes: Mapping[str, str], values: Iterable[object] = ()
    ) -> None:
        start_element(tag, attributes)
        for index, value in enumerate(values):
            if value is not None and not (isinstance(value, float) and math.isnan(value)):
                start_element("data", {"key": f"{tag}{index}"})
                writer.characters(_escape_illegal_characters(str(value)))
                writer.endElement("data")
        writer.endElement(tag)
        writer.ignorableWhitespace("\n")

    def declare_key(tag: str, index: int, name: str, type_name: str) -> None:
        attributes = {"attr.name": name, "attr.type": type_name}
        write_element("key", {"id": f"{tag}{index}", "for": tag, **attributes})

    writer.startDocument()
    start_element("graphml", {"xmlns": NAMESPACE})
    start_element("desc", {})
    writer.characters("disen")
    writer.endElement("desc")
    for index, (name, column) in enumerate(node_columns.items()):
        declare_key("node", index, name, "double" if column.dtype.kind == "f" else "string")
    declare_key("edge", 0, "weight", "double")
    if edges and edges.relation_names:
        declare_key("edge", 1, "relation", "string")
    is_directed = edges is not None and edges.is_directed
    start_element("graph", {"edgedefault": "directed" if is_directed else "undirected"})
    for node_id, *values in zip(ids, *node_columns.values(), strict=True):
        write_element("node", {"id": node_id}, values)
    if edges is not None:
        relations = [*edges.relation_names, None]
        for source, target, weight, relation_index in zip(
            edges.sources, edges.targets, edges.weights, edges.relation_indices, strict=True
        ):
            endpoints = {"source": ids[source], "target": ids[target]}
            write_element("edge", endpoints, (f"{weight:.7g}", relations[relation_index]))
    writer.endElement("graph")
    writer.endElement("graphml")
    writer.endDocument()
