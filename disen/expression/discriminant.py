"""A linear discriminant that ignores the directions in which a batch deviates.

The class means are those of the labeled cells. The covariance also includes the batch's
residuals from the means of its predicted classes, and so its batch effect: the offset, and
the part that differs between types. No cell is moved, so no type can merge into another.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.covariance import shrunk_covariance
from sklearn.preprocessing import normalize

from .._core import FloatArray
from ..ipgdn.prototypes import compute_group_means
from .pooling import Probabilities
from .search import Indices

# The weight of a spherical covariance.
SHRINKAGE = 0.25
# Divides the sum of the two models' logits. The discriminant's are overconfident, because
# the features were fitted to its labeled cells.
TEMPERATURE = 6.0
# At this many labels per class, that sum and the classifier's own logits count equally.
HALFWAY_LABEL_COUNT = 10
MIN_PROBABILITY, MIN_VARIANCE = 1e-6, 1e-9


@dataclass(frozen=True)
class Discriminant:
    """Moments of the labeled cells' directions, which sequencing depth changes little.

    All points are centered on the labeled cells.

    Attributes
    ----------
    means : array of shape (n_classes, n_features)
    scatter : array of shape (n_features, n_features)
        The sum of the outer products of the residuals.
    n_cells : int
        The number of residuals.
    weight : float
        Of the combined logits, in (0, 1).
    """

    means: NDArray[np.float64]
    scatter: NDArray[np.float64]
    n_cells: int
    weight: float

    @classmethod
    def fit(cls, points: FloatArray, class_indices: Indices) -> Self:
        """Fit to labeled cells, which include every class."""
        directions = normalize(points.astype(np.float64))
        means = compute_group_means(directions, class_indices)
        residuals = directions - means[class_indices]
        weight = len(points) / (len(points) + HALFWAY_LABEL_COUNT * len(means))
        return cls(means, residuals.T @ residuals, len(points), weight)

    def add_batch(self, points: FloatArray, memberships: Probabilities) -> Self:
        """Return the discriminant for a batch with these estimated class probabilities."""
        residuals = normalize(points) - memberships @ self.means
        scatter = self.scatter + residuals.T @ residuals
        return replace(self, scatter=scatter, n_cells=self.n_cells + len(points))

    def combine_probabilities(
        self, points: FloatArray, probabilities: Probabilities
    ) -> Probabilities:
        """Combine with another classifier's `probabilities`, which have a uniform prior."""
        covariance = shrunk_covariance(self.scatter / self.n_cells, SHRINKAGE)
        covariance += MIN_VARIANCE * np.eye(len(covariance))
        coefficients = np.linalg.solve(covariance, self.means.T)
        intercepts = -np.sum(self.means.T * coefficients, axis=0) / 2
        own = np.log(probabilities + MIN_PROBABILITY)
        combined = (normalize(points) @ coefficients + intercepts + own) / TEMPERATURE
        return np.asarray(softmax(own + self.weight * (combined - own), axis=1))
