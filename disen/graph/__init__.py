"""The graph type, its validation, and operations on CSR matrices."""

from .csr import CSRArray, KernelCSR, to_kernel_csr
from .graph import Graph
from .identity import align_node_arguments, get_node_ids
from .schema import PLAIN_SCHEMA, GraphSchema
from .validation import Directed, check_graph

__all__ = [
    "PLAIN_SCHEMA",
    "CSRArray",
    "Directed",
    "Graph",
    "GraphSchema",
    "KernelCSR",
    "align_node_arguments",
    "check_graph",
    "get_node_ids",
    "to_kernel_csr",
]
