"""Cross-validation and hyperparameter tuning on a graph."""

from .on_graph import OnGraph
from .search_spaces import paper_space, wide_space
from .tuning import tune

__all__ = ["OnGraph", "paper_space", "tune", "wide_space"]
