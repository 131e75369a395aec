"""The generative model of the embeddings: sampling, inference and uncertainty."""

from .chain import GraphChain
from .graphs import edge_means, sample_graph, sample_prior
from .matrix_normal import estimate_precision, laplacian, log_density, sample_rows
from .one_graph import OneGraphSNE
from .posterior import sample_posterior
from .score import coupling_score
from .uncertainty import Uncertainty, layout_uncertainty

__all__ = [
    "GraphChain",
    "OneGraphSNE",
    "Uncertainty",
    "coupling_score",
    "edge_means",
    "estimate_precision",
    "laplacian",
    "layout_uncertainty",
    "log_density",
    "sample_graph",
    "sample_posterior",
    "sample_prior",
    "sample_rows",
]
