"""CouplingSNE: the scikit-learn estimator, which connects the stages of a fit."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags, check_random_state

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.metadata import GraphRequestMixin
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import is_auto, rollback_on_error
from ..neighbors import KNNResult
from ..neighbors.errors import map_error_rows
from ..neighbors.metric_transform import Metric
from .affinity import (
    AffinityInputs,
    Bandwidth,
    compute_conditional_affinities,
    compute_joint_affinities,
)
from .density import DensityTarget, compute_log_radii
from .edge_priors import LabelPrior
from .group_distances import PointGroups
from .initialization import Initializer
from .inputs import EmbeddingInputs, NeighborSearch, validate_inputs
from .model import Coupling, Prior, resolve_coupling
from .optimizer import GradientDescent, optimize_embedding
from .perplexity_search import (
    PerplexitySearch,
    build_bandwidth,
    build_candidate_bandwidths,
    build_requested_bandwidth,
)
from .transform import OutOfSampleEmbedder
from .transformer import LayoutTransformer
from .validation import (
    check_parameters,
    check_problem_size,
    validate_degrees,
    validate_initial_embedding,
)


class CouplingSNE(GraphRequestMixin, LayoutTransformer):
    """Embed points by coupling two latent random graphs: t-SNE, UMAP and related methods.

    Parameters that scikit-learn's `TSNE` also has keep their meaning.

    Parameters
    ----------
    n_components : int, default=2
        The dimension of the embedding: at most 3, or 64 with `method="exact"`.
    coupling : {"tsne", "sne", "largevis", "umap", "markov"} or Coupling, default="tsne"
        The method. "tsne" preserves neighborhoods best, "umap" is the fastest and gives
        compact clusters, and "markov" preserves densities.
    perplexity : float, sequence of floats or "auto", default=30.0
        The effective number of neighbors. Larger values preserve larger structures, at a
        proportional cost. The affinities of a sequence are averaged. "auto" searches 8
        to 80, at the cost of several fits, and under a Bernoulli data prior selects
        `n_neighbors`.
    n_neighbors : int, default=15
        Replaces `perplexity` under a Bernoulli data prior, as in "umap".
    graph_share : float, default=0.5
        In [0, 1]. The fraction of each row's affinity that goes to the edges of `graph`
        in `fit`.
    target_weight : float, default=0.0
        In [0, 1]. The strength of the prior against edges between rows with different
        labels `y`. 0 ignores `y`, 0.5 separates the classes, and 1 nearly forbids them.
        An unlabeled row takes the label that has the majority around it, if any.
    density_weight : float, default=0.0
        The weight of a loss term that keeps dense regions dense, as in densMAP. In
        [0, 100]; 1 is a good start. Larger values preserve density better and neighbors
        less well.
    early_exaggeration : float, default=12.0
        Multiplies the attraction in the first iterations, so that clusters do not split.
        At least 1, which skips these iterations.
    learning_rate : float or "auto", default="auto"
        "auto" sets each point's step size from the curvature of its attraction. A number
        is in scikit-learn's units, and gives a plain, slower descent.
    max_iter : int, default=500
        The limit on the iterations. A fit stops earlier once its loss falls slowly,
        relative to what this limit allows, so a larger value also converges further.
    n_iter_without_progress : int, default=300
        Stop after this many iterations without a lower loss. At `max_iter` or above, the
        loss never stops the fit.
    min_grad_norm : float, default=1e-7
        Stop at this norm of the gradient. The criteria are checked every 15 iterations.
    metric : str or callable, default="euclidean"
        A scikit-learn metric, "precomputed" (dense or sparse), "weighted" for
        (x - y)' R (x - y), or a function of two rows, preferably compiled with numba.
    metric_params : dict, optional
        The keyword arguments of `metric`, such as ``{"R": R}``.
    n_pca : int, optional
        Search for neighbors in this many principal components. About 50 is faster and
        less noisy on a wide table.
    init : {"auto", "pca", "ccpca", "spectral", "random"} or array, default="auto"
        "auto" is "pca", or "spectral" if there are no features or dense distances. After
        "pca" and "ccpca", the descent also preserves the distances between clusters.
    method : {"barnes_hut", "exact"}, default="barnes_hut"
        "barnes_hut" approximates the repulsion with a tree, or with an FFT on a mesh where
        that is faster. "exact" uses all pairs, in quadratic time and memory.
    angle : float, default=0.5
        In [0, 1]. Larger values make the tree and the mesh faster and less accurate.
    callback : callable, optional
        Called after each iteration with the iteration count and a copy of the embedding.
        A true result stops the fit.
    warm_start : bool, default=False
        Start the next `fit` of the same rows from `embedding_`, without exaggeration.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the neighbor search and the initialization.
    n_jobs : int, optional
        The number of threads; by default one per core. The result does not depend on it.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        The position of each row.
    kl_divergence_ : float
        The KL divergence between the two posteriors, per expected edge.
    perplexity_ : float or list of floats
        The effective perplexity. It is below `perplexity` if there are too few rows.
    perplexities_, perplexity_scores_ : arrays or None
        The candidates of `perplexity="auto"` and their scores. None without a search.
    affinities_ : sparse matrix
        P, the posterior mean adjacency given the data, between the distinct rows.
    distinct_index_ : array of shape (n_samples,)
        Each row's index in `affinities_`.
    neighbor_recall_ : float
        The recall of the neighbor search, estimated on a sample.
    node_ids_ : array or None
        The ID of each row of `embedding_`, if the input had IDs.
    learning_rate_ : float
        The initial learning rate of a point of mean degree.
    n_iter_ : int
        The number of iterations.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features,)
        The column names of X, if it has any.

    References
    ----------
    .. [1] Van Assel, Espinasse, Chiquet and Picard (2022). A probabilistic graph coupling
       view of dimension reduction. NeurIPS.
    .. [2] Van der Maaten and Hinton (2008). Visualizing data using t-SNE. JMLR 9.
    .. [3] McInnes, Healy and Melville (2018). UMAP: Uniform manifold approximation and
       projection for dimension reduction. arXiv:1802.03426.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import CouplingSNE
    >>> X = np.random.default_rng(0).normal(size=(110, 5))
    >>> model = CouplingSNE(random_state=0).fit(X[:100])
    >>> model.embedding_.shape, model.transform(X[100:]).shape
    ((100, 2), (10, 2))
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        coupling: str | Coupling = "tsne",
        perplexity: float | Sequence[float] | Literal["auto"] = 30.0,
        n_neighbors: int = 15,
        graph_share: float = 0.5,
        target_weight: float = 0.0,
        density_weight: float = 0.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 500,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: Metric = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_pca: int | None = None,
        init: str | ArrayLike = "auto",
        method: str = "barnes_hut",
        angle: float = 0.5,
        callback: Callable[[int, FloatArray], object] | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.coupling = coupling
        self.perplexity = perplexity
        self.n_neighbors = n_neighbors
        self.graph_share = graph_share
        self.target_weight = target_weight
        self.density_weight = density_weight
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.n_pca = n_pca
        self.init = init
        self.method = method
        self.angle = angle
        self.callback = callback
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = (
            self.metric == "precomputed"
        )
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _is_warm_start(self) -> bool:
        return self.warm_start and hasattr(self, "embedding_")

    def fit(self, X: Any, y: Any = None, *, graph: Any = None, batch: Any = None) -> Self:
        """Embed the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features), or None
            The rows, or their distances if `metric` is "precomputed". None embeds `graph`
            alone.
        y : array of shape (n_samples,), optional
            Class labels, used if `target_weight` is positive. -1, None, NaN and empty
            text mark an unlabeled row.
        graph : graph, optional
            Known edges, which receive `graph_share` of each row's affinity.
        batch : array of shape (n_samples,), optional
            Each row's batch. Its neighbors are then balanced across the batches that
            have similar rows.

        Returns
        -------
        CouplingSNE
            The fitted estimator.
        """
        check_parameters(self)
        with rollback_on_error(self), limit_blas_threads():
            rng = check_random_state(self.random_state)
            n_threads = get_thread_count(self.n_jobs)
            inputs = validate_inputs(
                self,
                X,
                y if self.target_weight > 0 else None,
                graph,
                batch,
                is_precomputed=self.metric == "precomputed",
                n_threads=n_threads,
            )
            self._run_stages(inputs, rng, n_threads)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, graph: Any = None, batch: Any = None
    ) -> FloatArray:
        """Embed the rows of X, and return their positions.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features), or None
            As in `fit`.
        y : array of shape (n_samples,), optional
            Class labels, used if `target_weight` is positive.
        graph : graph, optional
            Known edges.
        batch : array of shape (n_samples,), optional
            Each row's batch.

        Returns
        -------
        array of shape (n_samples, n_components)
            A copy of `embedding_`.
        """
        return self.fit(X, y, graph=graph, batch=batch).embedding_.copy()

    def _run_stages(
        self, inputs: EmbeddingInputs, rng: np.random.RandomState, n_threads: int
    ) -> None:
        """Search neighbors, compute affinities, initialize and optimize."""
        coupling, exact = resolve_coupling(self.coupling), self.method == "exact"
        if self.density_weight > 0 and inputs.features is None:
            raise InputError(
                "`density_weight=` requires features or distances, but X is None."
            )
        degrees = validate_degrees(coupling, inputs.n_rows)
        if degrees is not None:
            degrees = degrees[inputs.unique_rows]
        init = self._resolve_init(inputs)
        bandwidths = self._list_bandwidths(coupling.data_prior, inputs)
        k = 0 if inputs.features is None else bandwidths[-1].k
        check_problem_size(inputs.n_points, k, exact=exact)

        uses_all_pairs = exact and coupling.data_prior != "bernoulli"
        with map_error_rows(inputs.unique_rows, inputs.unique_rows):
            points = NeighborSearch(
                self.metric, self.metric_params, self.n_pca, exact, n_threads
            ).search_points(inputs, inputs.n_points if uses_all_pairs else k, rng)
        features, index, neighbors, self._neighbor_index = points
        self.neighbor_recall_ = 1.0 if index is None or neighbors is None else index.recall

        label_prior = None
        if inputs.labels is not None:
            label_prior = LabelPrior(inputs.labels, self.target_weight)
        affinity_inputs = AffinityInputs(
            neighbors, inputs.adjacency, self.graph_share, label_prior
        )
        initializer = Initializer.from_points(
            init, self.n_components, coupling.symmetrise == "none", points, rng, n_threads
        )
        search = PerplexitySearch(
            coupling,
            degrees,
            initializer,
            features,
            index,
            self.early_exaggeration,
            n_threads,
            self.verbose,
        )
        bandwidth = self._select_bandwidth(bandwidths, search, affinity_inputs, rng)
        if not uses_all_pairs:
            affinity_inputs = affinity_inputs.truncate_neighbors(bandwidth.k)
        conditional, label_prior = compute_conditional_affinities(
            affinity_inputs, bandwidth, n_threads
        )
        density_target = self._compute_density_target(affinity_inputs.neighbors)
        del points, neighbors, affinity_inputs  # lowers the peak memory
        self.affinities_ = compute_joint_affinities(
            conditional, coupling, degrees, n_threads
        )

        embedding = initializer.initialize_embedding(conditional, self.affinities_, rng)
        del conditional

        self.node_ids_, self.distinct_index_ = inputs.node_ids, inputs.inverse_indices
        self._row_hashes, self._unique_rows = inputs.row_hashes, inputs.unique_rows
        order = None if index is None else index.get_row_order()
        self._optimize_embedding(
            bandwidth,
            embedding,
            order,
            initializer.groups,
            label_prior,
            density_target,
            n_threads,
        )

    def _compute_density_target(self, neighbors: KNNResult | None) -> DensityTarget | None:
        if self.density_weight == 0 or neighbors is None:
            return None
        return DensityTarget(compute_log_radii(neighbors), self.density_weight)

    def _resolve_init(self, inputs: EmbeddingInputs) -> str | FloatArray:
        """Return the name of an initialization, or the coordinates of the unique rows."""
        init = self.embedding_ if self._is_warm_start else self.init
        if isinstance(init, str):
            return init
        embedding = validate_initial_embedding(
            init, (inputs.n_rows, self.n_components), is_warm_start=self._is_warm_start
        )
        return embedding[inputs.unique_rows]

    def _list_bandwidths(self, prior: Prior, inputs: EmbeddingInputs) -> list[Bandwidth]:
        """Return the requested bandwidth, or the ascending candidates of a search."""
        if is_auto(self.perplexity) and self._is_warm_start:
            return [build_bandwidth(prior, float(np.max(self.perplexity_)))]
        self.perplexities_ = self.perplexity_scores_ = None
        if isinstance(self.perplexity, str):
            return build_candidate_bandwidths(prior, inputs)
        return [build_requested_bandwidth(prior, self.perplexity, self.n_neighbors, inputs)]

    def _select_bandwidth(
        self,
        bandwidths: list[Bandwidth],
        search: PerplexitySearch,
        inputs: AffinityInputs,
        rng: np.random.RandomState,
    ) -> Bandwidth:
        """Return the best of `bandwidths`, and set the perplexity attributes."""
        best = bandwidths[0]
        if len(bandwidths) > 1:
            # A copy of `rng` makes the embedding equal a fit at the selected perplexity.
            scores = search.score_bandwidths(bandwidths, inputs, deepcopy(rng))
            best = bandwidths[int(np.argmax(scores))]
            self.perplexities_ = np.array([each.perplexities[0] for each in bandwidths])
            self.perplexity_scores_ = scores
        values = best.perplexities
        self.perplexity_ = list(values) if np.ndim(self.perplexity) else float(values[0])
        return best

    def _optimize_embedding(
        self,
        bandwidth: Bandwidth,
        initial_embedding: FloatArray,
        order: NDArray[np.integer] | None,
        groups: PointGroups | None,
        label_prior: LabelPrior | None,
        density_target: DensityTarget | None,
        n_threads: int,
    ) -> None:
        """Run the optimizer, and set the attributes that depend on its result."""
        coupling = resolve_coupling(self.coupling)
        optimizer = GradientDescent(
            self.max_iter,
            1 if self._is_warm_start else self.early_exaggeration,
            None if isinstance(self.learning_rate, str) else self.learning_rate,
            self.n_iter_without_progress,
            self.min_grad_norm,
            n_threads,
            has_informed_init=isinstance(self.init, str) and self.init != "random",
        )
        angle = 0 if self.method == "exact" else self.angle
        callback = self.callback
        result = optimize_embedding(
            coupling,
            self.affinities_,
            initial_embedding,
            optimizer,
            angle=angle,
            order=order,
            groups=groups,
            density_target=density_target,
            callback=None
            if callback is None
            else lambda n_iter, points: callback(n_iter, points[self.distinct_index_]),
            verbose=self.verbose,
        )
        self.embedding_ = result.embedding[self.distinct_index_]
        self.n_iter_, self.kl_divergence_ = result.n_iter, result.kl_divergence
        self.learning_rate_ = optimizer.compute_nominal_learning_rate(
            len(result.embedding), result.kernel
        )
        self._out_of_sample = OutOfSampleEmbedder(
            result.embedding,
            bandwidth,
            coupling.layout_prior,
            result.kernel,
            angle,
            result.mean_degree,
            result.normalization_constant,
            label_prior,
        )
