"""The latent graph's posteriors under a fitted CouplingSNE."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp, softmax
from sklearn.utils import check_random_state, gen_batches

from .._utils.validation import check_choice
from ..coupling import CouplingSNE
from ..coupling.model import Kernel, Prior, compute_log_similarity, resolve_coupling
from ..coupling.objective import build_embedding_kernel
from ..graph import CSRArray
from ..graph.laplacian import Float64Array
from ..neighbors.brute_force import BATCH_DISTANCES
from .graphs import draw_graph, draw_sources
from .validation import RandomStateLike, check_embedding_model


def sample_posterior(
    model: CouplingSNE,
    given: Literal["data", "layout"] = "data",
    *,
    random_state: RandomStateLike = None,
) -> CSRArray:
    """Sample the latent graph of a fitted model. Its nodes are the unique input rows.

    Parameters
    ----------
    model : CouplingSNE
        A fitted model. It is not modified.
    given : {"data", "layout"}, default="data"
        With "data", the edge expectations are `affinities_`. With "layout", every pair
        has a positive probability, so time is quadratic and memory is linear.
    random_state : int, RandomState or None, default=None
        Seeds the sample.

    Returns
    -------
    sparse matrix of shape (n_unique, n_unique)
        Entry (i, j) is the number of edges from i to j.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import CouplingSNE
    >>> from disen.generative import sample_posterior
    >>> X = np.random.default_rng(0).normal(size=(40, 4))
    >>> model = CouplingSNE(perplexity=5, max_iter=50, random_state=0).fit(X)
    >>> sample_posterior(model).shape
    (40, 40)
    """
    check_embedding_model(model)
    check_choice("given", given, ("data", "layout"))
    coupling, rng = resolve_coupling(model.coupling), check_random_state(random_state)
    affinities = model.affinities_.astype(np.float64)
    if given == "data" or affinities.nnz == 0:
        return draw_graph(affinities, coupling.data_prior, rng)
    embedding, prior = get_unique_embedding(model), coupling.layout_prior
    n_points, n_components = embedding.shape
    kernel = build_embedding_kernel(coupling, affinities, n_components)
    batches = list(gen_batches(n_points, BATCH_DISTANCES // n_points + 1))
    degrees = affinities.sum(axis=1)
    if prior == "fixed_edges":
        # Conditional on the out-degrees, the distribution is the fixed-degree one.
        log_row_sums = np.concatenate(
            [logsumexp(_compute_log_kernel(embedding, b, kernel), axis=1) for b in batches]
        )
        sources = draw_sources(degrees.sum() * softmax(log_row_sums), prior, rng)
        degrees, prior = np.bincount(sources, minlength=n_points), "fixed_degree"
    blocks = (
        compute_edge_expectations(embedding, batch, kernel, prior, degrees)
        for batch in batches
    )
    graph: CSRArray = sparse.vstack(
        [draw_graph(sparse.csr_array(block), prior, rng) for block in blocks], format="csr"
    )
    return graph


def get_unique_embedding(model: CouplingSNE) -> Float64Array:
    """Return the coordinates of the unique rows, in the order of `affinities_`."""
    embedding = np.empty((model.affinities_.shape[0], model.embedding_.shape[1]))
    embedding[model.distinct_index_] = model.embedding_
    return embedding


def compute_edge_expectations(
    embedding: Float64Array,
    rows: slice,
    kernel: Kernel,
    prior: Prior,
    degrees: Float64Array,
) -> Float64Array:
    """Return dense `rows` of Q, the edge expectations given the embedding.

    "fixed_edges" normalizes over all pairs, so `rows` must then cover every row.
    """
    log_kernel = _compute_log_kernel(embedding, rows, kernel)
    if prior == "bernoulli":
        expectations: Float64Array = expit(log_kernel + np.log(kernel["odds"]))
    elif prior == "fixed_degree":
        expectations = softmax(log_kernel, axis=1) * degrees[rows, None]
    else:
        expectations = softmax(log_kernel) * degrees.sum()
    return expectations


def _compute_log_kernel(
    embedding: Float64Array, rows: slice, kernel: Kernel
) -> Float64Array:
    """Return `rows` of log K in float64, with -inf on the diagonal."""
    squared_distances = cdist(embedding[rows], embedding, "sqeuclidean")
    log_kernel = compute_log_similarity(kernel, squared_distances)
    np.fill_diagonal(log_kernel[:, rows], -np.inf)
    return log_kernel
