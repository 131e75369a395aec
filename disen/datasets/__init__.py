"""Benchmark datasets and synthetic graph generators."""

from .factor_graph import make_factor_graph
from .planetoid import fetch_planetoid

__all__ = ["fetch_planetoid", "make_factor_graph"]
