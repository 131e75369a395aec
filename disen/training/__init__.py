"""Task-independent training and model selection, and the tasks."""

from .trainer import History

__all__ = ["History"]
