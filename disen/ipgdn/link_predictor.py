"""IPGDNLinkPredictor: missing edges, their relations, and latent factors."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.metadata import GraphRequestMixin
from .._utils.optional import import_optional
from .._utils.progress import create_progress_bar
from .._utils.state import State, StateReader, get_estimator_state, restore_estimator
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import check_integer, rollback_on_error
from ..factors import FactorReport
from ..graph import align_node_arguments
from ..links.fitting import fit_link_model
from ..links.inputs import read_nodes, read_pairs
from ..links.model import LinkModel
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..preprocessing import FeaturePreprocessor, Preprocessor
from ..training.checkpoint import Checkpoint
from ..training.trainer import History, TrainerConfig
from .fitted_model import preprocess_input
from .fitting import check_training_params, fit_preprocessor

BASE_CONFIG = ModelConfig(
    network="residual", temperature=1.0, restart=0.1, softness=1.0, weight_decay=0.0
)
CONFIG_PARAMS = (
    "n_channels",
    "channel_dim",
    "n_layers",
    "hsic_weight",
    "feature_dropout",
    "learning_rate",
)


@dataclass(kw_only=True, eq=False, repr=False)
class IPGDNLinkPredictor(
    GraphRequestMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Predict missing edges, infer their relations, and find latent factors.

    A pair's score is a mixture over the channels of a routing network, plus a function of
    the paths between the two nodes and of their features. It needs no labels, and features
    are optional. The direction of an edge is ignored.

    Parameters
    ----------
    n_channels : int, default=4
        The number of channels, in [1, 256], which is also the limit on the latent factors.
        Raise it if `factors_` lists that many. If the edges have relations, there is one
        channel per relation instead, with about the same total width.
    channel_dim : int, default=16
        The dimensions of each channel, in [1, 4096]. Raise it for a large graph with many
        communities. Time grows about in proportion.
    n_layers : int, default=2
        The number of routing layers, in [0, 32]. Raise it for a very sparse graph.
    hsic_weight : float, default=0.0
        The weight of the HSIC penalty on dependence between channels, in [0, 1e6]. Raise it
        to 0.1 to decorrelate the channels of `embedding_`. It does not improve the scores.
    feature_dropout : float, default=0.3
        The dropout rate of the input features, in [0, 0.999]. Lower it if a few columns
        carry the signal.
    learning_rate : float, default=0.03
        The step size of Adam, in (0, 100]. Lower it if the loss in `history_` oscillates.
    scale : {"auto", "always", "never"}, default="auto"
        How the columns of X are scaled, as in `IPGDNClassifier`.
    max_iter : int, default=100
        The limit on the epochs, at least 1. Raise it if `n_iter_` reaches it while the
        validation loss still falls.
    n_iter_no_change : int, default=30
        Stop after this many epochs, at least 1, without a lower loss on held-out edges.
        Lower it for a faster fit.
    callback : callable, optional
        Called with the history after each epoch. A true result stops the training.
    verbose : int, default=0
        If positive, show a progress bar.
    random_state : int or RandomState, optional
        The seed. An integer gives the same result in every run.
    n_jobs : int, optional
        The number of threads; by default every core. The result does not depend on it.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_nodes, n_channels * channel_dim)
        The channels of each node, for clustering or for `CouplingSNE`.
    node_ids_ : ndarray or None
        The id of each of those rows, if the input had ids.
    relations_ : tuple or None
        The names of the relations, if any edge had one.
    factors_ : FactorReport
        The relations or the latent factors. The search for those runs on first access.
    history_ : dict of lists
        By epoch: "loss", "hsic" and, from 200 edges on, "val_loss" and "val_score".
    model_ : LinkModel
        The weights, the preprocessing and the fitted graph.
    n_iter_ : int
        The number of epochs that ran.
    n_features_in_ : int
        The number of columns of X, if there was one.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    References
    ----------
    .. [1] Liu, Wang, Wu and Xiao, "Independence Promoted Graph Disentangled Networks",
       AAAI 2020.

    Examples
    --------
    >>> from itertools import combinations
    >>> from disen import IPGDNLinkPredictor
    >>> edges = [*combinations("abcde", 2), *combinations("vwxyz", 2)]
    >>> edges.remove(("a", "b"))
    >>> model = IPGDNLinkPredictor(max_iter=10, random_state=0).fit(None, graph=edges)
    >>> model.recommend_edges(["a"], n_edges=1)["target"].tolist()
    ['b']
    """

    n_channels: int = 4
    channel_dim: int = 16
    n_layers: int = 2
    hsic_weight: float = 0.0
    feature_dropout: float = 0.3
    learning_rate: float = 0.03
    scale: str = "auto"
    max_iter: int = 100
    n_iter_no_change: int = 30
    callback: Callable[[History], object] | None = None
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def __dir__(self) -> list[str]:
        # scikit-learn's listing and its HTML display read every attribute, which would
        # start the search for factors.
        is_cached = hasattr(self, "model_") and self.model_.factor_report is not None
        names = (name for name in object.__dir__(self) if is_cached or name != "factors_")
        return [name for name in names if hasattr(self, name)]

    def fit(self, X: Any, y: Any = None, *, graph: Any) -> Self:
        """Learn to predict each edge from the features and the other edges.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
            The features; None for a graph without any.
        y : None, optional
            Ignored.
        graph : sparse matrix, array or DataFrame of edges, graph object or dict
            A DataFrame may have a `relation` column, which is missing where the relation is
            unknown. A dict maps each relation to its edges.

        Returns
        -------
        IPGDNLinkPredictor
            The fitted estimator.
        """
        params = self.get_params(deep=False)
        unused_params = {"batch_size": None, "checkpoint": None, "directed": False}
        check_training_params(params | unused_params, has_graph=True)
        config = replace(BASE_CONFIG, **{name: params[name] for name in CONFIG_PARAMS})
        _require_graph(graph)
        n_threads, rng = (
            get_thread_count(self.n_jobs),
            check_random_state(self.random_state),
        )
        with (
            rollback_on_error(self),
            limit_blas_threads(),
            create_progress_bar(self.verbose, self.max_iter, "epochs") as progress_bar,
        ):
            node_ids, (X,) = align_node_arguments(graph, X=X)
            preprocessor, data = fit_preprocessor(
                self, X, node_ids, None, 0, graph, False, rng, n_threads
            )
            if data.graph.n_nodes < 2:
                raise InputError(f"graph needs at least 2 nodes; got {data.graph.n_nodes}.")

            def on_epoch_end(history: History) -> bool:
                progress_bar.update()
                return self.callback is not None and bool(self.callback(history))

            settings = TrainerConfig(
                self.max_iter,
                self.n_iter_no_change,
                n_threads,
                int(rng.randint(2**31)),
                lambda: np.zeros((0, 0)),  # there is no graph prior
                on_epoch_end,
                Checkpoint(None, str),
            )
            self.model_, trainer = fit_link_model(
                config, preprocessor, data, self._get_feature_names(preprocessor), settings
            )
            self.node_ids_ = None if data.row_ids is None else np.asarray(data.row_ids)
            self.history_, self.n_iter_ = dict(trainer.history), trainer.epoch
            self._set_derived_attributes()
        return self

    def _get_feature_names(self, preprocessor: Preprocessor) -> list[str] | None:
        if not isinstance(preprocessor, FeaturePreprocessor):
            return None
        default_names = [f"x{column}" for column in range(self.n_features_in_)]
        column_names = list(getattr(self, "feature_names_in_", default_names))
        names = preprocessor.get_feature_names(column_names)
        return [str(names[column]) for column in preprocessor.scaler.source_columns]

    def _set_derived_attributes(self) -> None:
        self.embedding_ = self.model_.embedding.copy()
        self.relations_ = self.model_.preprocessor.graph_schema.relations

    @contextmanager
    def _use_model(self) -> Iterator[LinkModel]:
        check_is_fitted(self)
        self.model_.set_thread_count(get_thread_count(self.n_jobs))
        with limit_blas_threads():
            yield self.model_

    def _preprocess(self, X: Any, graph: Any) -> GraphData:
        _require_graph(graph)
        return preprocess_input(self, self.model_.preprocessor, X, graph)

    def score_edges(self, pairs: Any) -> FloatArray:
        """Score pairs of nodes as missing edges.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2), or DataFrame with source and target
            Node ids of the fitted graph, or row indices if it had no ids.

        Returns
        -------
        ndarray of shape (n_pairs,)
            The logarithm of how many times likelier each pair is to be a missing edge than
            a random pair is. It is symmetric, and -100 for a node with itself.
        """
        with self._use_model() as model:
            return model.score_pairs(
                read_pairs(pairs, len(model.embedding), self.node_ids_)
            )

    def recommend_edges(self, nodes: Any = None, n_edges: int = 10) -> Any:
        """Return each node's best new edges.

        Only some candidates per node are scored: nodes within three hops, nodes with a
        similar embedding, and nodes of high degree. It needs pandas.

        Parameters
        ----------
        nodes : list of node ids, optional
            The sources, in the order of the result. By default every node.
        n_edges : int, default=10
            The rows per source, at least 1. Fewer if it has fewer non-neighbors.

        Returns
        -------
        DataFrame
            The columns source, target and score. Each source's best target comes first.
        """
        check_integer("n_edges", n_edges, 1)
        pandas = import_optional("pandas", "io")
        with self._use_model() as model:
            n_nodes = len(model.embedding)
            sources = read_nodes(nodes, n_nodes, self.node_ids_)
            pairs, scores = model.recommend_pairs(sources, min(n_edges, n_nodes))
        ids = pairs.astype(np.intp) if self.node_ids_ is None else self.node_ids_[pairs]
        return pandas.DataFrame({"source": ids[:, 0], "target": ids[:, 1], "score": scores})

    def predict_relation_proba(self, pairs: Any) -> FloatArray:
        """Return the probability of each relation, given that a pair is an edge.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2), or DataFrame with source and target
            Node ids of the fitted graph, or row indices if it had no ids.

        Returns
        -------
        ndarray of shape (n_pairs, n_relations)
            In the order of `relations_`. An edge may have several relations, so a row need
            not sum to 1. An edge whose relations were given gets 0 or 1.
        """
        with self._use_model() as model:
            if self.relations_ is None:
                raise InputError(
                    "No edge of the fitted graph has a relation. Fit on edges with a "
                    "`relation` column, or call edge_factors for latent factors."
                )
            rows = read_pairs(pairs, len(model.embedding), self.node_ids_)
            return model.predict_relations(rows)

    @property
    def factors_(self) -> FactorReport:
        """The relations, or the latent factors, whose search runs on first access."""
        with self._use_model() as model:
            return model.find_factors()

    def edge_factors(self, X: Any, *, graph: Any) -> tuple[NDArray[np.intp], FloatArray]:
        """Return the weight of each edge in each relation or latent factor.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
            The features; None for a graph without any.
        graph : sparse matrix, array or DataFrame of edges, graph object or dict
            Any graph. Without features, it must extend the fitted graph.

        Returns
        -------
        edges : ndarray of shape (n_edges, 2)
            Each edge once, as the row indices of its endpoints.
        weights : ndarray of shape (n_edges, n_channels)
            Each row sums to 1. The columns are `relations_`, or else the channels of the
            latent factors; `factors_` lists those that passed the tests.
        """
        with self._use_model() as model:
            return model.compute_edge_factors(self._preprocess(X, graph))

    def transform(self, X: Any, *, graph: Any) -> FloatArray:
        """Return the embedding of another graph, or of one with new nodes.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
            The features; None for a graph without any.
        graph : sparse matrix, array or DataFrame of edges, graph object or dict
            Any graph. Without features, it must extend the fitted graph.

        Returns
        -------
        ndarray of shape (n_nodes, n_channels * channel_dim)
            The channels of each node.
        """
        return self.with_graph(X, graph=graph).embedding_

    def with_graph(self, X: Any, *, graph: Any) -> Self:
        """Return a copy that answers queries about another graph, without refitting.

        Use it when nodes or edges were added.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
            The features; None for a graph without any.
        graph : sparse matrix, array or DataFrame of edges, graph object or dict
            Any graph. Without features, it must extend the fitted graph.

        Returns
        -------
        IPGDNLinkPredictor
            The copy, which has the same weights.
        """
        with self._use_model() as model:
            data, other = self._preprocess(X, graph), copy.copy(self)
            other.model_ = model.replace_graph(data)
        other.node_ids_ = None if data.row_ids is None else np.asarray(data.row_ids)
        other.embedding_ = other.model_.embedding.copy()
        return other

    def fit_transform(self, X: Any, y: Any = None, *, graph: Any) -> FloatArray:
        """Fit, and return a copy of `embedding_`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
            The features; None for a graph without any.
        y : None, optional
            Ignored.
        graph : sparse matrix, array or DataFrame of edges, graph object or dict
            A DataFrame may have a `relation` column, which is missing where the relation is
            unknown. A dict maps each relation to its edges.

        Returns
        -------
        ndarray of shape (n_nodes, n_channels * channel_dim)
            The channels of each node.
        """
        return self.fit(X, graph=graph).embedding_.copy()

    def state_dict(self) -> State:
        """Return the state that `disen.save` writes."""
        if not hasattr(self, "model_"):
            return get_estimator_state(self, None)
        fitted_state = {
            "model": self.model_,
            "node_ids": self.node_ids_,
            "history": self.history_,
            "n_iter": self.n_iter_,
        }
        return get_estimator_state(self, fitted_state)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate a state from `state_dict`, and restore the estimator."""
        self, fitted_state = restore_estimator(cls, state)
        if fitted_state is None:
            return self
        with StateReader(cls.__name__, fitted_state) as reader:
            self.model_ = model = reader.read("model", LinkModel)
            n_features = getattr(self, "n_features_in_", None)
            reader.check(
                "model",
                model.preprocessor.n_input_features == n_features,
                f"take {n_features} features",
            )
            self.node_ids_ = None
            if not reader.is_none("node_ids"):
                self.node_ids_ = reader.read_array(
                    "node_ids", (len(model.embedding),), None
                )
            self.history_ = reader.read("history", dict)
            self.n_iter_ = reader.read_integer("n_iter")
        self._set_derived_attributes()
        return self


def _require_graph(graph: Any) -> None:
    if graph is None:
        raise InputError("The link predictor needs edges; got graph=None.")
