"""Inference of the latent factors of a graph's edges, used as a prior for the routing."""

from .block_model import BlockModel
from .diagnostics import Factors
from .report import Factor, FactorReport
from .routing_prior import RoutingPrior
from .search import find_factors

__all__ = [
    "BlockModel",
    "Factor",
    "FactorReport",
    "Factors",
    "RoutingPrior",
    "find_factors",
]
