"""The steps of `fit` that do not depend on the task."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._utils.errors import InputError, InputTypeError
from .._utils.progress import create_progress_bar
from .._utils.validation import (
    check_choice,
    check_flag,
    check_integer,
    is_auto,
)
from ..graph import Directed, check_graph
from ..graph.validation import check_directed
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..nn.network import check_network_memory
from ..preprocessing import (
    AttributedGraphPreprocessor,
    FeaturelessPreprocessor,
    FeatureScaler,
    KNNGraphPreprocessor,
    Preprocessor,
    chunks,
)
from ..preprocessing.frames import encode_training_features
from ..preprocessing.scaler import SCALES
from ..training.checkpoint import Checkpoint
from ..training.executor import ExecutorFactory, LocalExecutor
from ..training.graph_prior import compute_prior_basis
from ..training.loaders import FullBatchLoader, Loader, NeighborLoader, fits_full_batch
from ..training.selection import FitResult, ModelSelector
from ..training.subgraph import Subgraph
from ..training.tasks.base import NodeTask
from ..training.trainer import History, TrainerConfig
from .candidates import Params

AUTO_BATCH_SIZE = 512
# An ensemble's weights are fitted on at least this many held-out samples if further folds
# can supply them, and are cheap: on a graph of at most this many nodes and stored edges.
MIN_ENSEMBLE_SAMPLES, MAX_CROSS_VALIDATED_SIZE = 30, 30_000
# These parameters do not affect the result, or are hashed separately.
UNHASHED_PARAMS = ("n_jobs", "verbose", "callback", "checkpoint", "random_state")
# These determine the shapes of the weights.
ARCHITECTURE_PARAMS = ("network", "n_channels", "channel_dim", "n_layers", "own_features")


def check_training_params(params: Params, has_graph: bool) -> None:
    """Validate the estimator's parameters that are not fields of `ModelConfig`."""
    for name in ("max_iter", "n_iter_no_change"):
        check_integer(name, params[name], 1)
    if not (params["batch_size"] is None or is_auto(params["batch_size"])):
        check_integer("batch_size", params["batch_size"], 1, 2**24)
    if not (params["callback"] is None or callable(params["callback"])):
        raise InputTypeError(f"callback must be a function; got {params['callback']!r}.")
    if not isinstance(params["checkpoint"], str | os.PathLike | None):
        raise InputTypeError(f"checkpoint must be a path; got {params['checkpoint']!r}.")
    check_directed(params["directed"])
    learn_factors = params.get("learn_factors", False)
    check_flag("learn_factors", learn_factors)
    if learn_factors and (not has_graph or params["network"] == "gcn"):
        raise InputError("learn_factors needs a graph, and a network that routes.")


def get_warm_start_config(fitted: ModelConfig, fixed_params: Params) -> ModelConfig:
    """Return the fitted configuration with the parameters that were set since."""
    config = replace(fitted, **fixed_params)
    for name in ARCHITECTURE_PARAMS:
        if getattr(config, name) != getattr(fitted, name):
            raise InputError(
                f"warm_start cannot change {name} from {getattr(fitted, name)!r}."
            )
    return config


def fit_preprocessor(
    estimator: BaseEstimator,
    X: Any,
    node_ids: Any,
    n_targets: int | None,
    n_labeled: int,
    graph: Any,
    directed: Directed,
    rng: np.random.RandomState,
    n_threads: int,
    normalize_rows: bool = True,
) -> tuple[Preprocessor, GraphData]:
    """Validate a user's input, and return its preprocessor and the training data."""
    check_choice("scale", estimator.scale, SCALES)
    features, frame_encoder = encode_training_features(
        estimator, X, allow_chunked=graph is not None
    )
    if features is None:
        if graph is None:
            raise InputError("X is None and there is no graph: pass at least one of them.")
        checked = check_graph(graph, n_targets, node_ids, directed=directed)
        featureless = FeaturelessPreprocessor(checked)
        return featureless, featureless.build_data(checked)
    scaler = FeatureScaler.fit(
        features, n_labeled=n_labeled, scale=estimator.scale, normalize_rows=normalize_rows
    )
    if graph is None:
        knn = KNNGraphPreprocessor(features, scaler, rng, n_threads)
        knn.frame_encoder = frame_encoder
        return knn, knn.build_training_data(node_ids)
    checked = check_graph(
        graph, features.shape[0], node_ids, directed=directed, allow_shared_memory=True
    )
    attributed = AttributedGraphPreprocessor(scaler, checked.schema)
    attributed.frame_encoder = frame_encoder
    return attributed, attributed.build_data(features, checked)


def resolve_batch_size(
    batch_size: Any, config: ModelConfig, data: GraphData, is_distributed: bool
) -> int | None:
    """Return the batch size for the `batch_size` parameter; None for the full graph."""
    if is_distributed and batch_size is None:
        raise InputError("A cluster trains on minibatches, so batch_size cannot be None.")
    if not is_auto(batch_size):
        return None if batch_size is None else int(batch_size)
    return (
        AUTO_BATCH_SIZE
        if is_distributed or not fits_full_batch(config, data.graph)
        else None
    )


@dataclass(frozen=True)
class TrainingData[T: NodeTask]:
    """The validated input of one call of `fit`."""

    params: Mapping[str, Any]
    data: GraphData
    task: T
    validation_task: T | None
    initial_weights: FloatArray | None

    def compute_fingerprint(self) -> str:
        """Hash the parameters and all the data, which is read one chunk at a time."""
        params = {k: v for k, v in self.params.items() if k not in UNHASHED_PARAMS}
        seed, graph = self.params["random_state"], self.data.graph
        digest = hashlib.sha256()
        for chunk in gen_batches(graph.n_nodes, chunks.CHUNK_ROWS):
            adjacencies = [matrix[chunk] for matrix in graph.typed_adjacencies]
            for matrix in (*adjacencies, self.data.features.take(chunk).rows):
                if not isinstance(matrix, np.ndarray):
                    digest.update(matrix.indptr.astype(np.int64))
                    digest.update(matrix.indices.astype(np.int32))
                    matrix = matrix.data
                digest.update(np.ascontiguousarray(matrix, _core.real))
        tasks = [task and task.get_arrays() for task in (self.task, self.validation_task)]
        integer_seed = int(seed) if isinstance(seed, int | np.integer) else None
        settings = [_core.real, params, integer_seed, self.initial_weights]
        return str(joblib.hash([*settings, tasks, digest.digest()]))

    def train(
        self,
        batch_sizes: Mapping[ModelConfig, int | None],
        has_members: bool,
        create_executor: ExecutorFactory | None,
        checkpoint: Checkpoint,
        seed: int,
        n_threads: int,
    ) -> FitResult[T]:
        """Select among the keys of `batch_sizes`, the most likely first, and train."""
        full_graph, callback = Subgraph(self.data), self.params["callback"]
        if create_executor is None:
            # Also fail now if only the final inference would be too large.
            for config, batch_size in batch_sizes.items():
                check_network_memory(
                    config, self.data, self.task.n_outputs, batch_size is None
                )
        executor = (
            LocalExecutor(full_graph, n_threads)
            if create_executor is None
            else create_executor(full_graph, max(each.n_hops for each in batch_sizes))
        )
        loaders: dict[ModelConfig, Loader] = {
            config: FullBatchLoader(full_graph)
            if batch_size is None
            else NeighborLoader(full_graph, executor, batch_size)
            for config, batch_size in batch_sizes.items()
        }
        with create_progress_bar(self.params["verbose"], None, "epochs") as progress_bar:

            def on_epoch_end(history: History) -> bool:
                progress_bar.update()
                return callback is not None and bool(callback(history))

            use_sample = any(batch_sizes.values())
            settings = TrainerConfig(
                self.params["max_iter"],
                self.params["n_iter_no_change"],
                n_threads,
                seed,
                cache(
                    partial(compute_prior_basis, full_graph, use_sample, seed, n_threads)
                ),
                on_epoch_end,
                checkpoint,
                self.initial_weights,
                # A callback expects a fixed order, and a checkpoint a consistent state.
                not use_sample and callback is None and checkpoint.path is None,
            )
            graph = self.data.graph
            is_small = graph.n_nodes + graph.adjacency.nnz <= MAX_CROSS_VALIDATED_SIZE
            min_held_out = MIN_ENSEMBLE_SAMPLES if has_members and is_small else 0
            selector = ModelSelector(self.task, loaders, executor, settings)
            result = selector.select_and_train(self.validation_task, min_held_out)
        checkpoint.write()
        return result
