"""What the node classifier and the node regressor share."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.files import PathLike
from .._utils.metadata import GraphRequestMixin
from .._utils.state import State, StateReader, get_estimator_state, restore_estimator
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import is_auto, rollback_on_error
from ..factors import RoutingPrior
from ..graph import Directed, align_node_arguments
from ..graph.csr import average_edge_directions
from ..graph.identity import select_rows
from ..links.imputation import RelationImputer
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..preprocessing import Preprocessor
from ..training.checkpoint import Checkpoint
from ..training.executor import ExecutorFactory
from ..training.selection import FitResult
from ..training.tasks.base import NodeTask
from ..training.trainer import History
from .assembly import ModelAssembler, get_member_names
from .candidates import Params, get_fixed_params
from .docstrings import insert_sections
from .edge_factors import compute_factor_weights
from .fitted_model import FittedModel, attach_routing_prior, prepare_data
from .fitting import (
    TrainingData,
    check_training_params,
    fit_preprocessor,
    get_warm_start_config,
    resolve_batch_size,
)
from .heads import Head
from .samples import Samples, read_samples

type Auto[T] = T | Literal["auto"]
# `fit_preprocessor` as a function of `normalize_rows`.
type InputFitter = Callable[[bool], tuple[Preprocessor, GraphData]]


# The dataclass only generates the constructor, from which scikit-learn reads the params.
@dataclass(kw_only=True, eq=False, repr=False)
class BaseIPGDN[T: NodeTask, H: Head](
    GraphRequestMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    BaseEstimator,
    metaclass=ABCMeta,
):
    """An estimator of one target per node. docstrings.py describes the parameters."""

    network: str = "auto"
    n_channels: int = 4
    channel_dim: Auto[int] = "auto"
    n_layers: Auto[int] = "auto"
    n_routing_iter: int = 1
    temperature: Auto[float] = "auto"
    restart: Auto[float] = "auto"
    softness: Auto[float] = "auto"
    relu: Auto[bool] = "auto"
    own_features: Auto[bool] = "auto"
    graph_prior: Auto[float] = "auto"
    hsic_weight: Auto[float] = "auto"
    hsic_kernel: str = "linear"
    hsic_sample: str = "nodes"
    feature_dropout: Auto[float] = "auto"
    node_dropout: Auto[float] = "auto"
    dropout: Auto[float] = "auto"
    learning_rate: Auto[float] = "auto"
    weight_decay: Auto[float] = "auto"
    averaging: Auto[float] = "auto"
    label_rate: Auto[float] = "auto"
    edge_weight_power: Auto[float] = "auto"
    ensemble: Auto[Sequence[str]] = "auto"
    directed: Directed = "auto"
    scale: str = "auto"
    max_iter: int = 300
    n_iter_no_change: int = 40
    batch_size: Auto[int] | None = "auto"
    checkpoint: PathLike | None = None
    callback: Callable[[History], object] | None = None
    warm_start: bool = False
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    _head_type: ClassVar[type]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    @abstractmethod
    def _read_targets(
        self, y: Any, name: str
    ) -> tuple[NDArray[np.intp], NDArray[Any], int]:
        """Return the rows of `y` that have a target, those targets, and the row count."""

    @abstractmethod
    def _create_head(self, samples: Samples, data: GraphData, n_plain_features: int) -> H:
        """Return the head of the training samples, before calibration."""

    @abstractmethod
    def _create_task(self, samples: Samples, head: H, training_task: T | None) -> T:
        """Return the training task, or given that, the validation task."""

    @abstractmethod
    def _get_candidates(
        self, fixed_params: Params, data: GraphData, task: T
    ) -> list[ModelConfig]:
        """Return the configurations to select among."""

    @abstractmethod
    def _store_predictions(self, predictions: NDArray[np.float64]) -> None:
        """Set the attributes that follow from the predictions for the fitted rows."""

    def _select_preprocessor(
        self, fit_inputs: InputFitter, targets: Sequence[Any]
    ) -> tuple[Preprocessor, GraphData]:
        """`targets` holds y, y_val and sample_weight."""
        return fit_inputs(True)

    def _fit_routing_prior(
        self, data: GraphData, task: T, has_features: bool, seed: int, n_threads: int
    ) -> RoutingPrior | None:
        return None

    def _fit_novelty_model(
        self, data: GraphData, task: T, has_graph: bool, seed: int
    ) -> None:
        return None

    @insert_sections
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        graph: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train on the nodes that have a target, and predict the others.

        A fit that fails or is interrupted leaves the estimator unchanged.

        Parameters
        ----------
        $fit_parameters

        Returns
        -------
        self
            The fitted estimator. `transduction_` has its predictions for every node.
        """
        return self.fit_with_executor(None, X, y, graph, y_val, sample_weight)

    def fit_with_executor(
        self,
        create_executor: ExecutorFactory | None,
        X: Any,
        y: Any,
        graph: Any,
        y_val: Any,
        sample_weight: Any = None,
    ) -> Self:
        """Run `fit` on an executor's partitions. `disen.cluster.fit` calls this."""
        params = self.get_params(deep=False)
        check_training_params(params, has_graph=graph is not None)
        fixed_params = get_fixed_params(
            dict.fromkeys(asdict(ModelConfig()), "auto") | params
        )
        n_threads, rng = (
            get_thread_count(self.n_jobs),
            check_random_state(self.random_state),
        )
        previous = getattr(self, "model_", None) if self.warm_start else None
        with rollback_on_error(self), limit_blas_threads():
            node_ids, (X, *targets) = align_node_arguments(
                graph, X=X, y=y, y_val=y_val, sample_weight=sample_weight
            )
            if previous is None:
                rows, _, n_rows = self._read_targets(targets[0], "y")
                fit_inputs = partial(
                    fit_preprocessor,
                    self,
                    X,
                    node_ids,
                    n_rows,
                    len(rows),
                    graph,
                    self.directed,
                    rng,
                    n_threads,
                )
                preprocessor, data = self._select_preprocessor(fit_inputs, targets)
            else:
                preprocessor = previous.preprocessor
                data = prepare_data(self, X, graph, node_ids, attach_labels=False)
                if X is None:  # the fitted nodes come first, whatever the order of y
                    targets = [select_rows(each, data.row_ids, "y") for each in targets]
            y, y_val, sample_weight = targets
            samples = self._read_samples(data, y, sample_weight, "y")
            if previous is None:
                n_plain_features = 0 if X is None else preprocessor.n_plain_features
                head = self._create_head(samples, data, n_plain_features)
            else:
                head = previous.head
            task = self._create_task(samples, head, None)
            validation_task = self._read_validation_task(
                data, head, task, y_val, sample_weight
            )
            member_names = get_member_names(params, X is not None, task.n_outputs)
            initial_weights = None if previous is None else previous.weights
            training = TrainingData(params, data, task, validation_task, initial_weights)
            checkpoint = Checkpoint(self.checkpoint, training.compute_fingerprint)
            seed = checkpoint.get_or_compute("seed", lambda: int(rng.randint(2**31)))
            if previous is None:
                imputer = RelationImputer.fit(data, X is not None, seed, n_threads)
                data = data if imputer is None else imputer.transform(data, n_threads)
                prior = self._fit_routing_prior(data, task, X is not None, seed, n_threads)
                training = replace(training, data=attach_routing_prior(data, prior))
                configs = self._get_candidates(fixed_params, training.data, task)
            else:
                prior, imputer = previous.routing_prior, previous.relation_imputer
                configs = [get_warm_start_config(previous.config, fixed_params)]
            is_distributed = create_executor is not None
            batch_sizes = {
                config: resolve_batch_size(self.batch_size, config, data, is_distributed)
                for config in configs
            }
            result = training.train(
                batch_sizes,
                bool(member_names),
                create_executor,
                checkpoint,
                seed,
                n_threads,
            )
            config, weights = result.trainer.config, result.trainer.selected_weights
            self.batch_size_ = batch_sizes[config]
            assembler = ModelAssembler(
                training.data,
                task,
                validation_task is not None,
                result,
                self.max_iter,
                seed,
                n_threads,
            )
            self.validation_score_: float | None = None
            if previous is None or result.holdouts:
                model, self.validation_score_ = assembler.fit_ensemble(
                    FittedModel(
                        config, weights, preprocessor, prior, head, relation_imputer=imputer
                    ),
                    member_names,
                    select=is_auto(self.ensemble),
                )
            else:
                model = replace(previous, config=config, weights=weights)
                model = assembler.refit_ensemble(model)
            model = assembler.store_labels(model)
            pooled = assembler.pool_outputs(model)
            if self.validation_score_ is not None:
                model = assembler.adapt_head(model, pooled)
            self.model_: FittedModel[H] = model
            self._store_predictions(
                data.to_input_order(model.predictor.decode(pooled, None))
            )
            self._store_results(result, data)
            self._fit_novelty_model(data, task, graph is not None, seed)
        return self

    def _read_samples(
        self, data: GraphData, y: Any, sample_weight: Any, name: str
    ) -> Samples:
        return read_samples(data, *self._read_targets(y, name), sample_weight, name)

    def _read_validation_task(
        self, data: GraphData, head: H, task: T, y_val: Any, sample_weight: Any
    ) -> T | None:
        if y_val is None:
            return None
        samples = self._read_samples(data, y_val, sample_weight, "y_val")
        validation_task = self._create_task(samples, head, task)
        is_held_out = ~np.isin(validation_task.node_indices, task.node_indices)
        if not is_held_out.any():
            raise InputError("y_val must label some nodes that y does not.")
        return validation_task.select(is_held_out)

    def _store_results(self, result: FitResult[T], data: GraphData) -> None:
        embedding = result.inference.embedding
        assert embedding is not None
        self.trials_, self.n_iter_ = result.trials, result.trainer.epoch
        self.history_ = dict(result.trainer.history)
        self.validation_history_ = result.validation_history
        self.node_ids_ = None if data.row_ids is None else np.asarray(data.row_ids)
        self.embedding_ = data.to_input_order(embedding)
        self._set_derived_attributes()
        for trial in self.trials_:  # so that one trial has every item of `chosen_`
            trial["ensemble"] = self.chosen_["ensemble"]

    def _set_derived_attributes(self) -> None:
        params, config = self.get_params(deep=False), asdict(self.model_.config)
        self.chosen_ = {name: value for name, value in config.items() if name in params}
        ensemble = self.model_.ensemble
        self.chosen_["ensemble"] = () if ensemble is None else tuple(ensemble.members)
        self.members_, self.signals_ = self.model_.get_shares(), self.model_.get_signals()
        self.relations_ = self.model_.preprocessor.graph_schema.relations

    def _predict(
        self,
        X: Any,
        graph: Any,
        nodes: Any,
        decode: Callable[[H, FloatArray], NDArray[Any]],
    ) -> NDArray[Any]:
        """Apply `decode` to the head and the outputs of `nodes`, or of every row."""
        data = prepare_data(self, X, graph, attach_labels=False)
        return self.model_.predict(data, get_thread_count(self.n_jobs), nodes, decode)

    def _predict_samples(
        self, X: Any, y: Any, sample_weight: Any, graph: Any
    ) -> tuple[NDArray[np.float64], Samples]:
        """Return the head's predictions for the nodes with a target in `y`, and those."""
        node_ids, (X, y, sample_weight) = align_node_arguments(
            graph, X=X, y=y, sample_weight=sample_weight
        )
        data = prepare_data(self, X, graph, node_ids)
        if X is None:
            y = select_rows(y, data.row_ids, "y")
            sample_weight = select_rows(sample_weight, data.row_ids, "sample_weight")
        samples = self._read_samples(data, y, sample_weight, "y")
        return self.model_.predict(data, get_thread_count(self.n_jobs))[
            samples.rows
        ], samples

    @insert_sections
    def transform(self, X: Any, *, graph: Any = None) -> FloatArray:
        """Return the embedding of each node.

        Parameters
        ----------
        $X
        $graph

        Returns
        -------
        ndarray of shape (n_nodes, n_channels * channel_dim)
            The network's concatenated channels. The ensemble does not contribute.
        """
        data = prepare_data(self, X, graph)
        return self.model_.encode(data, get_thread_count(self.n_jobs))

    @insert_sections
    def fit_transform(
        self,
        X: Any,
        y: Any,
        *,
        graph: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
    ) -> FloatArray:
        """Fit, and return the embedding of the fitted nodes.

        Parameters
        ----------
        $fit_parameters

        Returns
        -------
        ndarray of shape (n_nodes, n_channels * channel_dim)
            A copy of `embedding_`.
        """
        self.fit(X, y, graph=graph, y_val=y_val, sample_weight=sample_weight)
        return self.embedding_.copy()

    @insert_sections
    def edge_factors(self, X: Any, *, graph: Any) -> tuple[NDArray[np.intp], FloatArray]:
        """Return the routing weight of each edge in each channel, or in each relation.

        Parameters
        ----------
        $X
        graph : sparse matrix, array or DataFrame of edges, graph object or dict
            The edges among the rows of `X`.

        Returns
        -------
        edges : ndarray of shape (n_edges, 2)
            Each edge once, as the row indices of its endpoints.
        routing_weights : ndarray of shape (n_edges, n_channels)
            The weights of the last routing iteration, averaged over the layers and both
            directions. If the model has several `relations_` and no latent factors, there
            is one column per relation instead: each edge's weight is divided among its
            given relations, or else among its inferred ones.
        """
        if graph is None:
            raise InputError("edge_factors needs a graph; got graph=None.")
        data = prepare_data(self, X, graph)
        weights = compute_factor_weights(self.model_, data, get_thread_count(self.n_jobs))
        return average_edge_directions(data.graph.adjacency, weights)

    def _get_fitted_state(self) -> State:
        return {
            "model": self.model_,
            "embedding": self.embedding_,
            "node_ids": self.node_ids_,
            "trials": self.trials_,
            "history": self.history_,
            "validation_history": self.validation_history_,
            "validation_score": self.validation_score_,
            "n_iter": self.n_iter_,
            "batch_size": self.batch_size_,
        }

    def _load_fitted_state(self, reader: StateReader) -> None:
        self.model_ = model = reader.read("model", FittedModel)
        n_features, config = getattr(self, "n_features_in_", None), model.config
        reader.check(
            "model",
            model.preprocessor.n_input_features == n_features
            and isinstance(model.head, self._head_type),
            f"take {n_features} features, and have a {self._head_type.__name__}",
        )
        width = config.n_channels * config.channel_dim
        self.embedding_ = reader.read_array("embedding", (None, width))
        self.node_ids_ = None
        if not reader.is_none("node_ids"):
            self.node_ids_ = reader.read_array("node_ids", (len(self.embedding_),), None)
        self.trials_ = reader.read("trials", list)
        self.history_ = reader.read("history", dict)
        self.validation_history_ = reader.read("validation_history", dict)
        self.validation_score_ = reader.read_optional("validation_score", float)
        self.n_iter_ = reader.read_integer("n_iter")
        self.batch_size_ = reader.read_optional("batch_size", int)
        self._set_derived_attributes()

    def state_dict(self) -> State:
        """Return the state that `disen.save` writes."""
        is_fitted = hasattr(self, "model_")
        return get_estimator_state(self, self._get_fitted_state() if is_fitted else None)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate a state from `state_dict`, and restore the estimator."""
        self, fitted_state = restore_estimator(cls, state)
        if fitted_state is not None:
            with StateReader(cls.__name__, fitted_state) as reader:
                self._load_fitted_state(reader)
        return self
