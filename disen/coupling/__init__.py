"""Neighbor embeddings by graph coupling."""

from .estimator import CouplingSNE
from .model import Coupling

__all__ = ["Coupling", "CouplingSNE"]
