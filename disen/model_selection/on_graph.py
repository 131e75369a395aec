"""An adapter for scikit-learn's cross-validation over the labels of one graph."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED, AutoRequestMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._utils.errors import InputTypeError
from .._utils.optional import import_optional
from .._utils.state import State, StateReader, get_estimator_state, restore_estimator
from ..graph import check_graph, get_node_ids
from ..ipgdn.base import BaseIPGDN
from .labeled_nodes import LabeledNodes, find_rows, may_be_ids, read_labeled_nodes
from .pipeline_steps import (
    fit_transform_step,
    iterate_steps,
    match_graph_to_rows,
    requests_graph,
    select_rows,
)


def _has_predict_proba(on_graph: OnGraph) -> bool:
    return hasattr(on_graph.estimator, "predict_proba")


class OnGraph(AutoRequestMixin, BaseEstimator):
    """A classifier or regressor whose samples are the labeled nodes of one graph.

    Every fit uses all features and edges, but only the targets of its own samples, so
    `cross_val_score` and `GridSearchCV` split the targets and leave the graph whole.

    Parameters
    ----------
    estimator : classifier, regressor or Pipeline
        `IPGDNClassifier`, `IPGDNRegressor`, an estimator that takes no graph, or a
        pipeline that ends in one of these. Its parameters are accessible as
        `estimator__name`. A step that takes a graph is fitted on all nodes with `graph`,
        another supervised step on the labeled nodes, and any other step on all nodes.
    X : array, sparse matrix, DataFrame or None
        A row per node; None for a graph without features. Clones share it.
    graph : sparse matrix, array or DataFrame of edges, graph object, dict or None
        As in `IPGDNClassifier.fit`. Clones share it.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone of `estimator`.
    classes_ : array of shape (n_classes,)
        For a classifier.

    Examples
    --------
    >>> import networkx as nx
    >>> import numpy as np
    >>> from sklearn.model_selection import cross_val_score
    >>> from disen import IPGDNClassifier, OnGraph
    >>> club = nx.karate_club_graph()
    >>> y = [side for _, side in club.nodes(data="club")]
    >>> model = OnGraph(IPGDNClassifier(max_iter=30, random_state=0), None, club)
    >>> print(cross_val_score(model, np.arange(34), y, cv=2).mean() > 0.8)
    True
    """

    # `nodes` is the first argument, which scikit-learn would take for metadata.
    __metadata_request__fit: ClassVar = {"nodes": UNUSED}
    __metadata_request__predict: ClassVar = {"nodes": UNUSED}
    __metadata_request__score: ClassVar = {"nodes": UNUSED}

    def __init__(self, estimator: BaseEstimator, X: Any, graph: Any) -> None:
        self.estimator = estimator
        self.X = X
        self.graph = graph

    def __sklearn_clone__(self) -> Self:
        without_data = copy.copy(self)
        without_data.X = without_data.graph = None
        result: Self = BaseEstimator.__sklearn_clone__(without_data)
        result.X, result.graph = self.X, self.graph
        return result

    def __sklearn_tags__(self) -> Tags:
        tags, inner_tags = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags.one_d_array = tags.target_tags.required = True
        tags.estimator_type = inner_tags.estimator_type
        tags.classifier_tags = inner_tags.classifier_tags
        tags.regressor_tags = inner_tags.regressor_tags
        return tags

    def state_dict(self) -> State:
        """Return the state that `disen.save` writes.

        Returns
        -------
        dict
            The parameters and, after `fit`, the fitted estimator.
        """
        fitted_state = None
        if hasattr(self, "estimator_"):
            classes = getattr(self, "classes_", None)
            fitted_state = {"estimator": self.estimator_, "classes": classes}
        return get_estimator_state(self, fitted_state)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate a state, and restore the estimator.

        Parameters
        ----------
        state : dict
            The result of `state_dict`.

        Returns
        -------
        OnGraph
            The restored estimator.
        """
        model, fitted_state = restore_estimator(cls, state)
        if fitted_state is not None:
            with StateReader(cls.__name__, fitted_state) as reader:
                model.estimator_ = reader.read("estimator", BaseEstimator)
                reader.check(
                    "estimator",
                    hasattr(model.estimator_, "transduction_"),
                    "be a fitted node model",
                )
                if not reader.is_none("classes"):
                    model.classes_ = reader.read_array("classes", (None,), None)
        return model

    def _read_nodes(self, needs_ids: bool) -> tuple[int, Any]:
        """Return the node count, and the node ids if X has them or `needs_ids`."""
        if self.X is None:
            graph = check_graph(self.graph, None)
            return graph.n_nodes, graph.node_ids
        n_nodes = self.X.shape[0] if hasattr(self.X, "shape") else len(self.X)
        node_ids = get_node_ids(self.X)
        if node_ids is None and needs_ids and self.graph is not None:
            node_ids = check_graph(self.graph, n_nodes).node_ids
        return n_nodes, node_ids

    def fit(self, nodes: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> Self:
        """Fit with the targets `y` on `nodes`. All other nodes are unlabeled.

        Parameters
        ----------
        nodes : array of shape (n_samples,)
            Integers are row indices. Strings, and the entries of a pandas Index such as
            `y.index`, are node ids.
        y : array of shape (n_samples,) or (n_samples, n_labels)
            The target of each of `nodes`, without missing values.
        sample_weight : array of shape (n_samples,), optional
            Non-negative weights for the last step. 0 removes a target from every step.

        Returns
        -------
        OnGraph
            This estimator.
        """
        estimator = clone(self.estimator)
        *transformers, predictor = iterate_steps(estimator)
        _check_predictor(predictor)
        n_nodes, node_ids = self._read_nodes(may_be_ids(nodes) or bool(transformers))
        labeled = read_labeled_nodes(
            nodes, y, sample_weight, n_nodes, node_ids, is_regression=is_regressor(self)
        )
        features, graph = self.X, self.graph
        for step in transformers:
            features = fit_transform_step(step, features, labeled, graph)
            graph = match_graph_to_rows(self.graph, features, n_nodes, node_ids)
        if isinstance(predictor, BaseIPGDN):
            targets = labeled.expand_targets()
            if features is None and node_ids is not None and may_be_ids(nodes):
                targets = _add_index(targets, node_ids)
            predictor.fit(
                features, targets, graph=graph, sample_weight=labeled.expand_weights()
            )
        else:
            _fit_on_labeled_rows(predictor, features, labeled)
            self._features = features
        self.estimator_, self._nodes = estimator, (n_nodes, node_ids)
        if is_classifier(self):
            self.classes_ = predictor.classes_
        return self

    def _predict_nodes(self, nodes: ArrayLike, method: str, attribute: str) -> NDArray[Any]:
        """Select from `attribute` of a graph estimator, or call `method` of another."""
        check_is_fitted(self)
        *_, predictor = iterate_steps(self.estimator_)
        if predictor is self.estimator_ and isinstance(predictor, BaseIPGDN):
            rows = find_rows(nodes, len(predictor.embedding_), predictor.node_ids_)
        else:  # a pipeline's step may have dropped the ids
            rows = find_rows(nodes, *self._nodes)
        if isinstance(predictor, BaseIPGDN):
            return np.asarray(getattr(predictor, attribute)[rows])
        return np.asarray(getattr(predictor, method)(select_rows(self._features, rows)))

    def predict(self, nodes: ArrayLike) -> NDArray[Any]:
        """Return the transductive predictions of `nodes`.

        Parameters
        ----------
        nodes : array of shape (n_samples,)
            Row indices or node ids, as in `fit`.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_labels)
            The predicted targets.
        """
        return self._predict_nodes(nodes, "predict", "transduction_")

    @available_if(_has_predict_proba)  # type: ignore[untyped-decorator]
    def predict_proba(self, nodes: ArrayLike) -> NDArray[np.float64]:
        """Return the class probabilities of `nodes`.

        Parameters
        ----------
        nodes : array of shape (n_samples,)
            Row indices or node ids, as in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column per entry of `classes_`.
        """
        return self._predict_nodes(nodes, "predict_proba", "label_distributions_")

    def score(self, nodes: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Score the predictions of `nodes`.

        Parameters
        ----------
        nodes : array of shape (n_samples,)
            Row indices or node ids, as in `fit`.
        y : array of shape (n_samples,) or (n_samples, n_labels)
            Their true targets.
        sample_weight : array of shape (n_samples,), optional
            The weight of each of `nodes` in the score.

        Returns
        -------
        float
            The accuracy of a classifier, or the R^2 of a regressor.
        """
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(nodes), sample_weight=sample_weight))


def _check_predictor(predictor: Any) -> None:
    name = type(predictor).__name__
    if not (is_classifier(predictor) or is_regressor(predictor)):
        raise InputTypeError(
            f"estimator must be or end in a classifier or a regressor; got a {name}."
        )
    if not isinstance(predictor, BaseIPGDN) and requests_graph(predictor, "fit"):
        raise InputTypeError(
            f"{name} cannot pass unlabeled nodes to the graph estimator in it. Put "
            f"OnGraph inside the {name}, around that estimator."
        )


def _add_index(targets: NDArray[Any], node_ids: Any) -> Any:
    pandas = import_optional("pandas", "io")
    table_type = pandas.Series if targets.ndim == 1 else pandas.DataFrame
    return table_type(targets, index=pandas.Index(node_ids, name="id"))


def _fit_on_labeled_rows(predictor: Any, features: Any, labeled: LabeledNodes) -> None:
    # Equal weights are omitted, since not every estimator takes `sample_weight`.
    weights = {} if (labeled.weights == 1).all() else {"sample_weight": labeled.weights}
    predictor.fit(select_rows(features, labeled.rows), labeled.targets, **weights)
