"""The variability of an embedding under posterior samples of the latent graph."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import orthogonal_procrustes
from sklearn.utils import check_random_state

from .._utils.progress import create_progress_bar
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import check_integer
from ..coupling import CouplingSNE
from ..coupling.affinity import compute_joint_affinities
from ..coupling.initialization import rescale_and_jitter
from ..coupling.model import resolve_coupling
from ..coupling.optimizer import fit_coarse_embedding
from ..graph import CSRArray
from ..graph.identity import select_rows
from ..graph.laplacian import Float64Array
from .graphs import draw_graph
from .posterior import get_unique_embedding
from .separation import SeparationTest
from .validation import RandomStateLike, check_embedding_model


@dataclass(frozen=True)
class Uncertainty:
    """The result of `layout_uncertainty`. Without labels, the last three fields are None.

    Attributes
    ----------
    layouts : array of shape (n_draws, n_samples, n_components)
        The refitted embeddings, rotated and scaled to match the fitted one.
    movement : array of shape (n_samples,)
        Each point's RMS displacement, divided by the RMS radius of the fitted embedding.
    clusters : array of shape (n_clusters,)
        The sorted unique labels.
    apart : array of shape (n_clusters, n_clusters)
        The fraction of refits in which two clusters are separated; 0 on the diagonal.
    isolated : array of shape (n_clusters,)
        The fraction of refits in which a cluster is separated from all the others.
    """

    layouts: NDArray[np.float32]
    movement: Float64Array
    clusters: NDArray[np.generic] | None = None
    apart: Float64Array | None = None
    isolated: Float64Array | None = None


def layout_uncertainty(
    model: CouplingSNE,
    labels: ArrayLike | None = None,
    *,
    n_draws: int = 20,
    edges_per_point: int = 30,
    max_iter: int = 250,
    random_state: RandomStateLike = None,
) -> Uncertainty:
    """Refit an embedding on graphs sampled from its posterior, and measure the variation.

    Parameters
    ----------
    model : fitted CouplingSNE
        It is not modified. Its `n_jobs` and `verbose` apply.
    labels : array of shape (n_samples,), optional
        The clusters to test for separation, for example those visible in a plot. -1,
        None and NaN mark points outside all clusters.
    n_draws : int, default=20
        The number of refits. Each takes about half the time of a fit.
    edges_per_point : int, default=30
        Posterior samples, of about one edge per point each, are pooled up to this number.
        Lower values make the test stricter; a single sample is disconnected on any data.
    max_iter : int, default=250
        Iterations per refit. A refit starts from the rescaled fitted embedding, with
        early exaggeration.
    random_state : int, RandomState or None, default=None
        Seeds the sampled graphs and the refits.

    Returns
    -------
    Uncertainty
        The refits, each point's displacement, and the clusters' separation.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import CouplingSNE
    >>> from disen.generative import layout_uncertainty
    >>> X = np.random.default_rng(0).normal(size=(40, 4))
    >>> model = CouplingSNE(perplexity=5, max_iter=50, random_state=0).fit(X)
    >>> layout_uncertainty(model, n_draws=2, max_iter=50).layouts.shape
    (2, 40, 2)
    """
    check_embedding_model(model)
    check_integer("n_draws", n_draws, 1)
    check_integer("edges_per_point", edges_per_point, 1, 1000)
    check_integer("max_iter", max_iter, 1)
    inverse_indices, reference = model.distinct_index_, get_unique_embedding(model)
    labels = select_rows(labels, model.node_ids_, "labels")
    test = None if labels is None else SeparationTest(labels, inverse_indices)
    n_clusters = 0 if test is None else len(test.clusters)
    n_separated, n_isolated = np.zeros((n_clusters, n_clusters)), np.zeros(n_clusters)
    rng, n_threads = check_random_state(random_state), get_thread_count(model.n_jobs)
    embeddings = np.empty((n_draws, *reference.shape), np.float32)
    with limit_blas_threads(), create_progress_bar(model.verbose, n_draws, "refits") as bar:
        for draw in range(n_draws):
            embedding = reference
            if model.affinities_.nnz:
                graph = _sample_mean_graph(model, edges_per_point, rng)
                embedding = _refit_embedding(model, graph, max_iter, rng, n_threads)
            embeddings[draw] = _align_embedding(embedding, reference)
            if test is not None:
                is_separated = test.find_separated_pairs(embedding, rng, n_threads)
                n_separated += is_separated
                n_isolated += is_separated.sum(axis=1) == n_clusters - 1
            bar.update()
    mean_squares = sum(np.sum((Z - reference) ** 2, axis=1) for Z in embeddings) / n_draws
    displacement = np.sqrt(mean_squares / (reference.var(axis=0).sum() or 1))
    result = Uncertainty(embeddings[:, inverse_indices], displacement[inverse_indices])
    if test is None:
        return result
    return replace(
        result,
        clusters=test.clusters,
        apart=n_separated / n_draws,
        isolated=n_isolated / n_draws,
    )


def _sample_mean_graph(
    model: CouplingSNE, edges_per_point: int, rng: np.random.RandomState
) -> CSRArray:
    """Average posterior samples. The expectation of the result is `model.affinities_`."""
    graph = model.affinities_.astype(np.float64)
    prior = resolve_coupling(model.coupling).data_prior
    n_graphs = edges_per_point * graph.shape[0] / graph.sum()
    if prior == "bernoulli":
        n_graphs = int(np.clip(round(n_graphs), 1, 1e6))
        graph.data = rng.binomial(n_graphs, graph.data.clip(max=1)).astype(np.float64)
        graph.eliminate_zeros()
    else:
        graph = draw_graph(graph * n_graphs, prior, rng)
    mean_graph: CSRArray = graph / n_graphs
    return mean_graph


def _refit_embedding(
    model: CouplingSNE,
    graph: CSRArray,
    max_iter: int,
    rng: np.random.RandomState,
    n_threads: int,
) -> Float64Array:
    coupling = resolve_coupling(model.coupling)
    # The affinities are already symmetrized, and only "mean" preserves their expectation.
    if coupling.symmetrise != "none":
        coupling = replace(coupling, symmetrise="mean")
    reference = get_unique_embedding(model)
    return fit_coarse_embedding(
        coupling,
        compute_joint_affinities(graph, coupling, None),
        rescale_and_jitter(reference, reference.shape[1], rng),
        max_iter,
        model.early_exaggeration,
        n_threads,
    ).astype(np.float64)


def _align_embedding(embedding: Float64Array, reference: Float64Array) -> Float64Array:
    """Apply the Procrustes transform that maps `embedding` to `reference`.

    The loss is invariant to translation and rotation, and a short refit has not yet
    expanded to its final scale.
    """
    center = reference.mean(axis=0)
    embedding, reference = embedding - embedding.mean(axis=0), reference - center
    rotation = orthogonal_procrustes(embedding, reference)[0]
    scale = np.linalg.norm(reference) / (np.linalg.norm(embedding) or 1)
    aligned: Float64Array = scale * embedding @ rotation + center
    return aligned
