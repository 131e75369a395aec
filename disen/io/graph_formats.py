"""Graph file formats, each parsed into a node table and an edge table."""

import re
import warnings
from io import StringIO
from typing import NamedTuple
from xml.etree import ElementTree

from .._utils.errors import InputError
from .._utils.formatting import truncate_repr
from .._utils.optional import import_optional

type Attributes = dict[str, object]

# A line of networkx.write_edgelist. The group is the delimiter.
NETWORKX_EDGE = re.compile(r"(?:#.*\n)*[^\s,;]+([ \t,;])[^\s,;]+\1\{(?:'.*)?\}\n")
PAJEK_VERTICES = re.compile(r"^\*vertices\s+(\d+)", re.IGNORECASE | re.MULTILINE)


class GraphRecords(NamedTuple):
    """Nodes with an "id", edges with a "source" and a "target", and declared directions."""

    nodes: list[Attributes]
    edges: list[Attributes]
    is_directed: list[bool] | None = None


def parse_graphml(content: bytes) -> GraphRecords:
    """Parse GraphML. NetworkX rejects or skips parts of its specification."""
    root = ElementTree.fromstring(content)
    if len(root.findall("{*}graph")) != 1 or root.find(".//{*}hyperedge") is not None:
        raise InputError("expected one graph element, without hyperedges")
    keys = root.findall("{*}key")
    names = {k.get("id"): k.get("attr.name") or k.attrib["id"] for k in keys}
    defaults = {
        domain: [k for k in keys if k.get("for", "all") in (domain, "all") and len(k)]
        for domain in ("node", "edge")
    }

    def read_attributes(element: ElementTree.Element, domain: str) -> Attributes:
        items = [(key.get("id"), key.find("{*}default")) for key in defaults[domain]]
        items += [(data.get("key"), data) for data in element.findall("{*}data")]
        return {names[k]: "".join(e.itertext()).strip() for k, e in items if e is not None}

    nodes, edges, is_directed = [], [], []
    for graph in root.iterfind(".//{*}graph"):  # nested graphs too
        default = str(graph.get("edgedefault") == "directed").lower()
        for node in graph.findall("{*}node"):
            nodes.append(read_attributes(node, "node") | {"id": node.attrib["id"]})
        for edge in graph.findall("{*}edge"):
            endpoints = {key: edge.attrib[key] for key in ("source", "target")}
            edges.append(read_attributes(edge, "edge") | endpoints)
            is_directed.append(edge.get("directed", default) in ("true", "1"))
    return GraphRecords(nodes, edges, is_directed)


def _parse_sif(text: str) -> GraphRecords:
    """Parse Cytoscape's lines of a node alone, or of a source, a relation and targets."""
    separator = "\t" if "\t" in text else None
    nodes: dict[str, None] = {}
    edges: list[Attributes] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        source, *fields = map(str.strip, line.split(separator))
        if len(fields) == 1:
            raise InputError(f"the line {truncate_repr(line)} has a relation but no target")
        nodes |= dict.fromkeys([source, *fields[1:]])
        edges += [
            {"source": source, "target": x, "relation": fields[0]} for x in fields[1:]
        ]
    return GraphRecords([{"id": node} for node in nodes], edges)


def parse_graph_text(text: str, extension: str) -> GraphRecords | None:
    """Parse `text` if it is in a graph format, and return None if it is a table."""
    if extension == ".sif":
        return _parse_sif(text)
    vertices = PAJEK_VERTICES.search(text) if extension in (".net", ".paj") else None
    first_edge = NETWORKX_EDGE.match(text)
    if not (extension in (".gml", ".gexf") or vertices or first_edge):
        return None
    nx, declares_direction = import_optional("networkx", "io"), True
    if vertices:
        text = re.sub(r"(?im)^\*(arcs|edges)\s*\n(?=\*|\Z)", "", text).strip()
        sections = set(re.findall(r"(?m)^\*((?:arcs|edges)\w*)", text.lower()))
        # NetworkX misreads adjacency lists, and gives all sections one direction.
        is_supported = (
            sections <= {"arcs", "edges"} and text[vertices.end() :].strip()[:1] != "*"
        )
        if not is_supported or len(graph := nx.parse_pajek(text)) != int(vertices[1]):
            raise InputError(
                "expected a distinct label for each vertex, and one edge a line"
            )
        declares_direction = len(sections) < 2
    elif first_edge:
        lines = re.findall(r"(?m)^[^#\n].*", re.sub(r"np\.\w+\((.*?)\)", r"\1", text))
        graph = nx.parse_edgelist(lines, None, first_edge[1], nx.MultiDiGraph)
        if graph.number_of_edges() < len(lines):
            raise InputError("expected two nodes on each line")
        declares_direction = False
    elif extension == ".gexf":
        with warnings.catch_warnings(action="ignore"):
            graph = nx.read_gexf(StringIO(text))
    else:  # published GML files repeat edges without declaring a multigraph
        text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
        graph = nx.parse_gml(text, label=None)
        labels = nx.get_node_attributes(graph, "label")
        if len(set(labels.values())) == len(graph):
            graph = nx.relabel_nodes(graph, labels)

    def merge_defaults(attributes: Attributes, domain: str) -> Attributes:
        merged = graph.graph.get(f"{domain}_default", {}) | attributes
        # A nested dictionary holds drawing attributes.
        return {key: value for key, value in merged.items() if not isinstance(value, dict)}

    nodes = [
        merge_defaults(data, "node") | {"id": str(n)} for n, data in graph.nodes.items()
    ]
    edges = [
        merge_defaults(data, "edge") | {"source": str(source), "target": str(target)}
        for source, target, data in graph.edges(data=True)
    ]
    is_directed = [graph.is_directed()] * len(edges) if declares_direction else None
    return GraphRecords(nodes, edges, is_directed)
