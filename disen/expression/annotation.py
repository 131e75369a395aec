"""From a classifier's outputs to the types of cells, for `disen.anndata` and the commands.

Class indices and the columns of probabilities follow the classifier's `classes_`. An empty
cell has the score 0.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_random_state

from .._utils.batches import subsample_rows
from .._utils.state import State, StateReader
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray, check_graph
from ..graph.formats import EdgeList
from ..ipgdn import IPGDNClassifier
from ..prediction_analysis import MIN_CELL_SCORE
from .batches import align_batches
from .discriminant import Discriminant
from .genes import stack_rows, to_dense
from .pooling import (
    Probabilities,
    build_mutual_graph,
    diffuse_probabilities,
    raise_enriched_priors,
)
from .populations import N_COMPONENTS, PopulationTest
from .projection import N_SUPERVISED_COMPONENTS
from .search import MAX_CLASS_SAMPLE, CellSearch, Indices

DEFAULT_MIN_CONFIDENCE = 0.5
# The weight of the classifier's probabilities is a logistic function of the log score, with
# this slope. The floor preserves the order of the classes.
WEIGHT_SLOPE, MIN_WEIGHT = 6.0, 1e-6
# The power of `score_samples` for a cell whose type is certain, with and without pooling.
# Below 1, since components overfit a small reference, which lowers new cells' scores.
POOLED_SCORE_EXPONENT, SEPARATE_SCORE_EXPONENT = 0.85, 0.92
# The score of a cell that is not empty.
MIN_POSITIVE_SCORE = 1e-300
# The fitted cells are recognized by this many, whose features may differ by rounding.
N_COMPARED_CELLS, FEATURE_TOLERANCE = 200, 1e-3


class CellPredictions(NamedTuple):
    """Class probabilities and scores. A cell below MIN_CELL_SCORE is novel."""

    probabilities: Probabilities
    scores: NDArray[np.float64]

    @classmethod
    def from_outputs(
        cls,
        probabilities: Probabilities,
        scores: NDArray[np.float64],
        is_empty: NDArray[np.bool_],
    ) -> Self:
        """Combine the results of `predict_proba` and `score_samples`."""
        return cls(probabilities, np.where(is_empty, 0, scores.clip(MIN_POSITIVE_SCORE)))

    def weight_scores(self, exponent: float) -> Self:
        """Raise the scores to a power that grows from `exponent` as the confidence falls.

        Depth and protocol lower the scores of known types too, but seldom the confidence.
        """
        scores = self.scores ** (exponent * (2 - self.probabilities.max(axis=1)))
        return self.from_outputs(self.probabilities, scores, self.scores == 0)

    def pool_clusters(self, clusters: Indices) -> Self:
        """Give each non-empty cell its cluster's mean probabilities and median score."""
        has_vote = self.scores > 0
        probabilities, scores = self.probabilities.copy(), self.scores.copy()
        voters = clusters[has_vote]
        probabilities[has_vote] = (
            pd.DataFrame(probabilities[has_vote]).groupby(voters).transform("mean")
        )
        scores[has_vote] = pd.Series(scores[has_vote]).groupby(voters).transform("median")
        return type(self)(probabilities, scores)

    def discount_novel_cells(self) -> Probabilities:
        """Return probabilities that become uniform as a score falls below the threshold.

        The classifier's probabilities say nothing about a cell of another type.
        """
        log_ratios = np.log(self.scores[:, None].clip(MIN_POSITIVE_SCORE) / MIN_CELL_SCORE)
        weights = expit(WEIGHT_SLOPE * log_ratios).clip(MIN_WEIGHT)
        n_classes = self.probabilities.shape[1]
        return np.asarray(weights * self.probabilities + (1 - weights) / n_classes)


def annotate_fitted_cells(
    model: IPGDNClassifier,
    X: FeatureMatrix,
    graph: CSRArray | EdgeList | None,
    class_indices: Indices,
    batches: Indices | None,
    predictions: CellPredictions,
) -> CellPredictions:
    """Pool the predictions of the cells whose class index is -1, batch by batch.

    Their probabilities are averaged over `graph`, or else over their nearest neighbors,
    unless the network has read a graph already. Labeled cells get the score 1.
    """
    is_labeled, search = class_indices >= 0, _create_search(model)
    batches = np.where(
        is_labeled | (predictions.scores == 0), -1, 0 if batches is None else batches
    )
    probabilities, scores = predictions.weight_scores(POOLED_SCORE_EXPONENT)
    scores[is_labeled & (scores > 0)] = 1.0
    if batches.max() < 0:
        return CellPredictions(probabilities, scores)
    with limit_blas_threads():
        sample = _sample_labeled_cells(class_indices, search)
        points = search.project_on_components(X, sample, N_SUPERVISED_COMPONENTS)
        reference, reference_classes = points[sample], class_indices[sample]
        adjacency = None
        if model.model_.config.n_hops == 0:
            adjacency = (
                build_mutual_graph(X, is_labeled, search)
                if graph is None
                else check_graph(graph, len(is_labeled)).adjacency
            )

        def pool_probabilities(values: Probabilities) -> Probabilities:
            if model.class_weight == "balanced":
                values = raise_enriched_priors(values, batches)
            if adjacency is None:
                return values
            return diffuse_probabilities(values, class_indices, adjacency)

        batch_rows = [np.flatnonzero(batches == i) for i in np.unique(batches) if i >= 0]
        if _uses_discriminant(model):
            discriminant = Discriminant.fit(reference, reference_classes)
            memberships = pool_probabilities(probabilities)
            probabilities = probabilities.copy()
            for rows in batch_rows:
                adapted = discriminant.add_batch(points[rows], memberships[rows])
                probabilities[rows] = adapted.combine_probabilities(
                    points[rows], probabilities[rows]
                )
        probabilities = pool_probabilities(probabilities)
        test = PopulationTest(reference[:, :N_COMPONENTS], reference_classes, search)
        for rows in batch_rows:
            classes = probabilities[rows].argmax(axis=1)
            ratios = test.compute_ratios(points[rows, :N_COMPONENTS], classes, scores[rows])
            scores[rows] = (MIN_CELL_SCORE ** (ratios**2)).clip(MIN_POSITIVE_SCORE)
    return CellPredictions(probabilities, scores)


@dataclass(frozen=True)
class CellReference:
    """A bounded sample of each class's labeled cells, to compare new cells with.

    Attributes
    ----------
    X : array or csr_array of shape (n_cells, n_features)
    class_indices : array of shape (n_cells,)
    """

    X: FeatureMatrix
    class_indices: Indices

    @classmethod
    def from_cells(
        cls, model: IPGDNClassifier, X: FeatureMatrix, class_indices: Indices
    ) -> Self:
        """Sample the cells that `model` was fitted on. -1 is no label."""
        sample = _sample_labeled_cells(class_indices, _create_search(model))
        return cls(X[sample], class_indices[sample])

    def is_sample_of(self, X: FeatureMatrix, class_indices: Indices) -> bool:
        """Return whether the labeled rows of X are the fitted ones, in any order."""
        labeled = np.flatnonzero(class_indices >= 0)
        sizes = np.bincount(class_indices[labeled]).clip(max=MAX_CLASS_SAMPLE)
        if not np.array_equal(sizes, np.bincount(self.class_indices)):
            return False
        expected = to_dense(subsample_rows(self.X, N_COMPARED_CELLS))
        nearest = labeled[pairwise_distances_argmin(expected, X[labeled])]
        errors = np.abs(to_dense(X[nearest]).astype(np.float64) - expected)
        return bool(errors.max() <= FEATURE_TOLERANCE * np.abs(expected).max())

    def align_new_cells(
        self, model: IPGDNClassifier, X: FeatureMatrix, batches: Indices
    ) -> FeatureMatrix:
        """Return X with each batch aligned to the reference. -1 is no batch."""
        size = len(self.class_indices)
        return align_batches(
            stack_rows(self.X, X),
            np.pad(np.where(batches < 0, -1, batches + 1), (size, 0)),
            np.pad(self.class_indices, (0, len(batches)), constant_values=-1),
            model.random_state,
        )[size:]

    def annotate_new_cells(
        self,
        model: IPGDNClassifier,
        X: FeatureMatrix,
        batches: Indices | None,
        predictions: CellPredictions,
    ) -> CellPredictions:
        """Pool the predictions of new cells, as if they had been fitted without labels."""
        padding = len(self.class_indices), 0
        probabilities, scores = annotate_fitted_cells(
            model,
            stack_rows(self.X, X),
            None,
            np.pad(self.class_indices, (0, X.shape[0]), constant_values=-1),
            None if batches is None else np.pad(batches, padding),
            CellPredictions(
                np.pad(predictions.probabilities, [padding, (0, 0)]),
                np.pad(predictions.scores, padding),
            ),
        )
        return CellPredictions(probabilities[padding[0] :], scores[padding[0] :])

    def annotate_separate_cells(
        self, model: IPGDNClassifier, X: FeatureMatrix, predictions: CellPredictions
    ) -> CellPredictions:
        """Refine the prediction of each new cell without reading the others."""
        probabilities, size = predictions.probabilities, len(self.class_indices)
        if _uses_discriminant(model):
            with limit_blas_threads():
                points = _create_search(model).project_on_components(
                    stack_rows(self.X, X), np.arange(size), N_SUPERVISED_COMPONENTS
                )
                discriminant = Discriminant.fit(points[:size], self.class_indices)
                probabilities = discriminant.combine_probabilities(
                    points[size:], probabilities
                )
        predictions = predictions._replace(probabilities=probabilities)
        return predictions.weight_scores(SEPARATE_SCORE_EXPONENT)

    def matches_model(self, model: object) -> bool:
        """Return whether `model` is fitted on these features and classes."""
        n_classes = len(getattr(model, "classes_", ()))
        n_features = getattr(model, "n_features_in_", None)
        return bool(self.X.shape[1] == n_features and self.class_indices.max() < n_classes)

    def state_dict(self) -> State:
        return {"X": self.X, "class_indices": self.class_indices}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            X = reader.read_matrix("X", (None, None), "fiub")
            reader.check("X", X.shape[0] > 1, "have at least two rows")
            return cls(X, reader.read_indices("class_indices", X.shape[0], 2**62))


def _uses_discriminant(model: IPGDNClassifier) -> bool:
    """The discriminant would override a user's class weights, or a graph's evidence."""
    return model.class_weight == "balanced" and model.model_.config.n_hops == 0


def _create_search(model: IPGDNClassifier) -> CellSearch:
    return CellSearch(
        check_random_state(model.random_state), get_thread_count(model.n_jobs)
    )


def _sample_labeled_cells(class_indices: Indices, search: CellSearch) -> Indices:
    labeled = np.flatnonzero(class_indices >= 0)
    return labeled[search.sample_groups(class_indices[labeled], MAX_CLASS_SAMPLE)]
