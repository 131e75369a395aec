"""IPGDNClassifier: the scikit-learn interface for node classification."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.threads import limit_blas_threads
from ..factors import Factors, RoutingPrior, find_factors
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..training.calibration import Calibration
from ..training.labels import LabelArray, LabelEncoder, get_known_labels, to_label_array
from ..training.tasks.classification import ClassificationTask
from . import presets
from .base import Auto, BaseIPGDN
from .candidates import Params, get_candidate_configs
from .docstrings import insert_sections
from .fitted_model import prepare_data
from .heads import ClassificationHead
from .novelty import NoveltyModel
from .samples import Samples


@insert_sections
@dataclass(kw_only=True, eq=False, repr=False)
class IPGDNClassifier(ClassifierMixin, BaseIPGDN[ClassificationTask, ClassificationHead]):
    """Semi-supervised node classification with a disentangled graph network.

    Each edge is routed to channels, which an HSIC penalty keeps independent [1]_. The
    network is pooled with boosted trees, linear models and label propagation where they
    lower the validation loss. Parameters left at "auto" are selected by successive halving
    on validation labels, and a parameter that is set applies to every candidate.

    Parameters
    ----------
    $parameters
    consistency_weight : float or "auto", default="auto"
        The weight, in [0, 1e6], of the consistency loss between each node's predictions
        with and without dropout. Values of 1 to 5 make use of the unlabeled nodes; raise
        it for few labels on a homophilous graph. 0 disables it.
    sharpening : float or "auto", default="auto"
        The softmax temperature of the consistency targets, in [0.01, 1]. Lower it to make
        them closer to hard pseudo-labels.
    balance : float or "auto", default="auto"
        The strength, in [0, 2], with which the consistency targets are aligned with the
        class frequencies of `y`. Raise it if the predictions collapse to a few classes.
    learn_factors : bool, default=False
        Whether to search the graph and the labels for up to `n_channels` latent factors.
        If they are found, each channel routes the edges of one factor. Set it if the edges
        have several causes that you want to separate.
    class_weight : dict, "balanced" or None, default=None
        The positive weight of each class in the loss. "balanced" is the inverse of its
        frequency. Set it to trade accuracy for recall on the rare classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the probabilities' columns.
    transduction_ : ndarray of shape (n_nodes,) or (n_nodes, n_labels)
        The predicted label of each fitted node.
    label_distributions_ : ndarray of shape (n_nodes, n_classes)
        The calibrated class probabilities of each fitted node.
    validation_score_ : float or None
        Accuracy minus the Brier score, after calibration, on `y_val` or held-out labels.
    factors_ : Factors or None
        With `learn_factors`, whether factors were ``found``, and the diagnostics.
    communities_ : ndarray of shape (n_nodes, n_channels) or None
        If factors were found, each node's community in each channel, or -1 for none.
    $attributes

    See Also
    --------
    IPGDNRegressor : Predicts a number per node.
    IPGDNLinkPredictor : Predicts missing edges.
    OnGraph : Makes the classifier usable in scikit-learn's cross-validation.

    References
    ----------
    $reference

    Examples
    --------
    Two triangles, with one labeled node in each:

    >>> from disen import IPGDNClassifier
    >>> edges = [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5), (3, 5)]
    >>> y = ["cat", None, None, None, None, "dog"]
    >>> model = IPGDNClassifier(random_state=0).fit(None, y, graph=edges)
    >>> model.transduction_.tolist()
    ['cat', 'cat', 'cat', 'dog', 'dog', 'dog']
    """

    consistency_weight: Auto[float] = "auto"
    sharpening: Auto[float] = "auto"
    balance: Auto[float] = "auto"
    learn_factors: bool = False
    class_weight: Mapping[Any, float] | str | None = None

    _head_type: ClassVar[type] = ClassificationHead

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Return IPGDN exactly as published.

        The paper tunes `n_layers`, `dropout`, `learning_rate` and
        `weight_decay` for each graph. With ``hsic_weight=0`` it is DisenGCN.

        Parameters
        ----------
        **overrides : dict
            Constructor parameters that replace those of the preset.

        Returns
        -------
        IPGDNClassifier
            An unfitted classifier, with no model selection and no ensemble.

        Examples
        --------
        >>> from disen import IPGDNClassifier
        >>> model = IPGDNClassifier.paper(n_layers=2)
        >>> model.network, model.n_layers, model.n_routing_iter
        ('paper', 2, 7)
        """
        return cls(**presets.PAPER | overrides)

    @classmethod
    def gcn(cls, **overrides: Any) -> Self:
        """Return the two-layer graph convolutional network of the paper's equation 1.

        Use it as a baseline without routing.

        Parameters
        ----------
        **overrides : dict
            Constructor parameters that replace those of the preset.

        Returns
        -------
        IPGDNClassifier
            An unfitted classifier, with no model selection and no ensemble.

        Examples
        --------
        >>> from disen import IPGDNClassifier
        >>> model = IPGDNClassifier.gcn(dropout=0.3)
        >>> model.network, model.n_layers, model.dropout
        ('gcn', 2, 0.3)
        """
        return cls(**presets.GCN | overrides)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read_targets(self, y: Any, name: str) -> tuple[NDArray[np.intp], LabelArray, int]:
        values = to_label_array(y, name)
        return *get_known_labels(values, name), len(values)

    def _create_head(
        self, samples: Samples, data: GraphData, n_plain_features: int
    ) -> ClassificationHead:
        return ClassificationHead(LabelEncoder.from_labels(samples.targets), Calibration())

    def _create_task(
        self,
        samples: Samples,
        head: ClassificationHead,
        training_task: ClassificationTask | None,
    ) -> ClassificationTask:
        encoder = head.label_encoder
        if training_task is None:
            class_indices = encoder.encode(samples.targets, "y")
            return ClassificationTask(
                samples.node_indices,
                class_indices,
                encoder,
                encoder.compute_class_weights(self.class_weight, class_indices),
                encoder.compute_frequencies(class_indices),
                samples.weights,
            )
        # No candidate can predict a class that y lacks, so such labels cannot rank them.
        if (is_known := encoder.is_known(samples.targets)).any():
            samples = samples.select(is_known)
        return replace(
            training_task,
            node_indices=samples.node_indices,
            class_indices=encoder.encode(samples.targets, "y_val"),
            sample_weights=samples.weights,
        )

    def _get_candidates(
        self, fixed_params: Params, data: GraphData, task: ClassificationTask
    ) -> list[ModelConfig]:
        return get_candidate_configs(
            fixed_params, data, len(task), task.n_outputs, task.label_encoder.is_multilabel
        )

    def _fit_routing_prior(
        self,
        data: GraphData,
        task: ClassificationTask,
        has_features: bool,
        seed: int,
        n_threads: int,
    ) -> RoutingPrior | None:
        self.factors_: Factors | None = None
        self.communities_: NDArray[np.intp] | None = None
        if not self.learn_factors:
            return None
        self.factors_, block_model = find_factors(
            data.graph.adjacency,
            task.node_indices,
            task.label_encoder.to_indicator(task.class_indices),
            self.n_channels,
            seed,
            n_threads,
        )
        if block_model is None:
            return None
        self.communities_ = block_model.get_map_assignments()
        return RoutingPrior(block_model, data.features.rows if has_features else None)

    def _fit_novelty_model(
        self, data: GraphData, task: ClassificationTask, has_graph: bool, seed: int
    ) -> None:
        is_multilabel = task.label_encoder.is_multilabel
        self._novelty_model: NoveltyModel | None = NoveltyModel.fit(
            data,
            task.node_indices,
            np.zeros(len(task), np.intp) if is_multilabel else task.class_indices.ravel(),
            has_graph and self.model_.config.n_hops > 0,
            seed,
        )

    def _store_predictions(self, predictions: NDArray[np.float64]) -> None:
        encoder = self.model_.head.label_encoder
        self.label_distributions_, self.classes_ = predictions, encoder.classes
        self.transduction_ = encoder.decode(predictions)

    @insert_sections
    def predict_proba(
        self, X: Any, *, graph: Any = None, nodes: Any = None
    ) -> NDArray[np.float64]:
        """Return the calibrated class probabilities of each node.

        Parameters
        ----------
        $X
        $graph
        $nodes

        Returns
        -------
        ndarray of shape (n_nodes, n_classes)
            The columns follow `classes_`. With `nodes`, a row for each of them.
        """
        return self._predict(X, graph, nodes, ClassificationHead.predict)

    @insert_sections
    def predict(self, X: Any, *, graph: Any = None, nodes: Any = None) -> LabelArray:
        """Return the label of each node.

        Parameters
        ----------
        $X
        $graph
        $nodes

        Returns
        -------
        ndarray of shape (n_nodes,) or (n_nodes, n_labels)
            The most probable class, or 0/1 per label. With `nodes`, a row for each of them.
        """
        return self._predict(X, graph, nodes, ClassificationHead.predict_labels)

    @property
    def can_score_samples(self) -> bool:
        """Whether the model is fitted, and not from a file of format 1."""
        return getattr(self, "_novelty_model", None) is not None

    @insert_sections
    def score_samples(self, X: Any, *, graph: Any = None) -> NDArray[np.float64]:
        """Return how much each node resembles the labeled nodes.

        The score estimates the fraction of held-out labeled nodes that are at least as far
        from the labeled data, so about 1% of ordinary nodes score below 0.01. It reads
        the features of the node and, with a graph, of the nodes within two hops.

        Parameters
        ----------
        $X
        $graph

        Returns
        -------
        ndarray of shape (n_nodes,)
            Scores in (0, 1]. Lower is more novel.
        """
        data = prepare_data(self, X, graph)
        if self._novelty_model is None:
            raise InputError(
                "This model is from a file of format 1, which has no summary of the "
                "labeled nodes. Refit it to use score_samples."
            )
        with limit_blas_threads():
            return self._novelty_model.score_rows(data)

    @insert_sections
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, graph: Any = None
    ) -> float:
        """Return the accuracy on the nodes that `y` labels.

        Parameters
        ----------
        $X
        $score_targets
        $graph

        Returns
        -------
        float
            In [0, 1]. A multilabel node is correct only if all of its labels are.
        """
        probabilities, samples = self._predict_samples(X, y, sample_weight, graph)
        labels = self.model_.head.label_encoder.decode(probabilities)
        return float(accuracy_score(samples.targets, labels, sample_weight=samples.weights))

    def _get_fitted_state(self) -> State:
        return super()._get_fitted_state() | {
            "probabilities": self.label_distributions_,
            "factors": self.factors_,
            "communities": self.communities_,
            "novelty_model": self._novelty_model,
        }

    def _load_fitted_state(self, reader: StateReader) -> None:
        super()._load_fitted_state(reader)
        shape = len(self.embedding_), len(self.model_.head.label_encoder.classes)
        self._store_predictions(reader.read_array("probabilities", shape))
        self.factors_, self.communities_ = reader.read_optional("factors", Factors), None
        self._novelty_model = novelty = reader.read_optional("novelty_model", NoveltyModel)
        reader.check(
            "novelty_model",
            novelty is None
            or novelty.metric.accepts_n_features(self.model_.preprocessor.n_features),
            "read the network's features",
        )
        if not reader.is_none("communities"):
            n_channels = self.model_.config.n_channels
            self.communities_ = reader.read_array("communities", (None, n_channels), "i")
