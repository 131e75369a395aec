"""Named parameter matrices in one flat array, on which the optimizer works."""

import math
from dataclasses import dataclass

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from .._utils.state import State, StateReader


@dataclass(frozen=True)
class ParameterView:
    """The range of one matrix in the flat weights, or in their gradient."""

    offset: int
    shape: tuple[int, int]

    def __call__(self, flat: FloatArray) -> FloatArray:
        return flat[self.offset : self.offset + math.prod(self.shape)].reshape(self.shape)


class ParameterLayout:
    """A mapping from names to views. Each matrix starts on a vector boundary."""

    def __init__(self) -> None:
        self.views: dict[str, ParameterView] = {}
        self.size = 0

    def add(self, name: str, n_rows: int, n_columns: int) -> ParameterView:
        """Append a matrix, and return its view."""
        assert name not in self.views
        self.views[name] = ParameterView(self.size, (n_rows, n_columns))
        self.size += round_up(n_rows * n_columns)
        return self.views[name]

    def split(self, weights: FloatArray) -> State:
        """Return each matrix of `weights` by name."""
        return {name: view(weights) for name, view in self.views.items()}

    def join(self, matrices: State) -> FloatArray:
        """Invert `split`, and validate the names and the shapes."""
        with StateReader("parameters", matrices) as reader:
            for name, view in self.views.items():
                reader.read_array(name, view.shape)
        weights = _core.zeros(self.size)
        for name, view in self.views.items():
            view(weights)[:] = matrices[name]
        return weights
