"""The top reasons of a prediction, as the command line and the report list them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .attribution import Attribution, Effects


class Reasons(NamedTuple):
    """The attributions of some rows of a table.

    Attributes
    ----------
    attributions : dict
        By row index. The neighbors in them are row indices too.
    feature_names, relation_names : lists of str
    is_regression : bool
    """

    attributions: dict[int, Attribution]
    feature_names: Sequence[str]
    relation_names: Sequence[str]
    is_regression: bool

    def select_top(self, effects: Effects, count: int) -> list[tuple[int, float]]:
        """Return the `count` effects of largest magnitude, with a label's support first."""
        indices, values = effects.indices[:count], effects.values[:count]
        order = np.arange(len(values)) if self.is_regression else np.argsort(-values)
        return list(zip(indices[order].tolist(), values[order].tolist(), strict=True))
