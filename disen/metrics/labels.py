"""Metrics that compare clusters or probabilities with ground-truth classes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_array, check_consistent_length, check_random_state

from .._utils.errors import InputError
from .._utils.validation import check_integer
from ..graph import align_node_arguments


def clustering_scores(classes: ArrayLike, clusters: ArrayLike) -> dict[str, float]:
    """Compare a clustering with the true classes.

    Clusters are matched to classes by the assignment that maximizes accuracy. An
    unmatched class has precision and F1 0.

    Parameters
    ----------
    classes : array of shape (n_rows,)
        The true class of each row.
    clusters : array of shape (n_rows,)
        The cluster of each row.

    Returns
    -------
    dict of str to float
        "accuracy", "nmi" (normalized mutual information), "ari" (adjusted Rand index),
        and the macro averages "precision" and "f1".

    Examples
    --------
    >>> from disen.metrics import clustering_scores
    >>> clustering_scores(["a", "a", "b", "b"], [1, 1, 1, 0])["accuracy"]
    0.75
    """
    classes, clusters = align_node_arguments(
        None, classes=classes, clusters=clusters
    ).values
    check_consistent_length(classes, clusters)
    contingency = contingency_matrix(classes, clusters)
    rows, columns = linear_sum_assignment(contingency, maximize=True)
    true_positives = contingency[rows, columns]
    class_sizes, cluster_sizes = (
        contingency.sum(axis=1)[rows],
        contingency.sum(axis=0)[columns],
    )
    return {
        "accuracy": float(true_positives.sum() / contingency.sum()),
        "nmi": float(normalized_mutual_info_score(classes, clusters)),
        "ari": float(adjusted_rand_score(classes, clusters)),
        "precision": float(np.sum(true_positives / cluster_sizes) / len(contingency)),
        "f1": float(
            np.sum(2 * true_positives / (class_sizes + cluster_sizes)) / len(contingency)
        ),
    }


def cluster_embedding(
    embedding: ArrayLike,
    classes: ArrayLike,
    *,
    n_runs: int = 20,
    random_state: int | np.random.RandomState | None = None,
) -> dict[str, float]:
    """Score an embedding by k-means, with one cluster per class.

    Parameters
    ----------
    embedding : array of shape (n_rows, n_components)
        The points to cluster.
    classes : array of shape (n_rows,)
        The true class of each row.
    n_runs : int, default=20
        The number of k-means runs to average, at least 1.
    random_state : int, RandomState or None, default=None
        Seeds k-means.

    Returns
    -------
    dict of str to float
        The means of `clustering_scores`.

    Examples
    --------
    >>> from disen.metrics import cluster_embedding
    >>> cluster_embedding([[0], [1], [9], [10]], [0, 0, 1, 1], n_runs=2)["accuracy"]
    1.0
    """
    check_integer("n_runs", n_runs, 1)
    embedding, classes = align_node_arguments(
        None, embedding=embedding, classes=classes
    ).values
    check_consistent_length(embedding, classes)
    k_means = KMeans(len(np.unique(classes)), random_state=check_random_state(random_state))
    runs = [
        clustering_scores(classes, k_means.fit_predict(embedding)) for _ in range(n_runs)
    ]
    return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def calibration_error(
    y_true: ArrayLike,
    probabilities: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    n_bins: int = 15,
) -> float:
    """Return the expected calibration error of the most probable class.

    Parameters
    ----------
    y_true : array of shape (n_rows,)
        The true class of each row.
    probabilities : array of shape (n_rows, n_classes)
        Predicted probabilities, in [0, 1].
    classes : array of shape (n_classes,), optional
        The class of each column of `probabilities`. The default is 0, 1, 2 and so on.
    n_bins : int, default=15
        The number of equal-width confidence bins. Few rows need fewer bins.

    Returns
    -------
    float
        The absolute difference between accuracy and confidence, averaged over the bins
        by their sizes.

    Examples
    --------
    >>> from disen.metrics import calibration_error
    >>> calibration_error([0, 1], [[0.75, 0.25], [0.75, 0.25]])
    0.25
    """
    check_integer("n_bins", n_bins, 1)
    y_true, probabilities = align_node_arguments(
        None, y_true=y_true, probabilities=probabilities
    ).values
    scores = check_array(probabilities, input_name="probabilities")
    check_consistent_length(y_true, scores)
    if scores.min() < 0 or scores.max() > 1:
        raise InputError(
            f"probabilities must be in [0, 1], got [{scores.min():g}, {scores.max():g}]."
        )
    column_labels = np.arange(scores.shape[1]) if classes is None else np.asarray(classes)
    confidence = scores.max(axis=1)
    is_correct = column_labels[scores.argmax(axis=1)] == np.asarray(y_true)
    bins = np.ceil(confidence * n_bins).astype(int)
    return float(np.abs(np.bincount(bins, is_correct - confidence)).sum() / len(scores))
