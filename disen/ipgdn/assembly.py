"""From a trained network to a fitted model: its ensemble, calibration and stored labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils.validation import is_auto
from ..ensemble.block_model import MAX_BLOCK_MODEL_OUTPUTS
from ..ensemble.ensemble import MEMBER_TYPES, check_member_names
from ..ensemble.fitted_labels import FittedLabels
from ..ensemble.fitting import EnsembleFitter
from ..ensemble.recognition import NodeRecognizer
from ..nn.data import GraphData, LabelInputs
from ..training.selection import MAX_HOLDOUT_SAMPLES, MAX_HOLDOUT_VALUES, FitResult
from ..training.subgraph import Subgraph
from ..training.tasks.base import NodeTask
from .candidates import Params
from .fitted_model import FittedModel
from .heads import Head
from .predictor import PooledOutputs


def get_member_names(params: Params, has_features: bool, n_outputs: int) -> tuple[str, ...]:
    """Return the members to try. A user who sets the receptive field gets no others."""
    if not is_auto(params["ensemble"]):
        return check_member_names(params["ensemble"], has_features, n_outputs)
    if not is_auto(params["n_layers"]) or params["network"] in ("paper", "gcn"):
        return ()
    is_usable = {
        "linear": has_features,
        "block_model": 1 < n_outputs <= MAX_BLOCK_MODEL_OUTPUTS,
    }
    return tuple(name for name in MEMBER_TYPES if is_usable.get(name, True))


@dataclass(frozen=True)
class ModelAssembler[T: NodeTask]:
    """The stages of a fit that follow the network's training.

    Attributes
    ----------
    data : GraphData
        Without labels.
    task : Task
    has_y_val : bool
    result : FitResult
    max_iter, seed, n_threads : int
    """

    data: GraphData
    task: T
    has_y_val: bool
    result: FitResult[T]
    max_iter: int
    seed: int
    n_threads: int

    def _create_fitter(self, model: FittedModel[Any]) -> EnsembleFitter:
        n_columns = model.preprocessor.n_plain_features * model.has_features
        return EnsembleFitter(
            self.data,
            n_columns,
            model.config.edge_weight_power,
            self.max_iter,
            self.seed,
            self.n_threads,
        )

    def fit_ensemble[H: Head](
        self, model: FittedModel[H], names: tuple[str, ...], select: bool
    ) -> tuple[FittedModel[H], float | None]:
        """Return the calibrated `model` with members among `names`, and its score."""
        fitter, holdouts = self._create_fitter(model), self.result.holdouts
        pooled = fitter.fit(names, holdouts, select) if holdouts else None
        # A network on its own gets the result of `ensemble=()`, which has no further folds.
        n_selection_holdouts = int(bool(self.result.trials))
        if pooled and not pooled.ensemble.members and holdouts[n_selection_holdouts:]:
            names, holdouts = (), holdouts[:n_selection_holdouts]
            pooled = fitter.fit(names, holdouts, select) if holdouts else None
        if pooled is None:
            return replace(model, ensemble=fitter.fit_unvalidated(names, self.task)), None
        ensemble, task, outputs, label_free_outputs = pooled
        if self.has_y_val:
            task = task.select(np.arange(len(holdouts[0].validation_task)))
        else:
            ensemble = fitter.refit(ensemble, self.task)
        # Targets that are held out from y have its distribution, so cannot correct that.
        task, fit_intercept = task.reindex(np.arange(len(task))), self.has_y_val
        head, score = model.head.calibrate(task, outputs, fit_intercept)
        model = replace(model, ensemble=ensemble, head=head, label_free_head=None)
        if not model.needs_labels:
            return replace(model, ensemble=replace(ensemble, min_coverage=0.0)), score
        label_free_head = head.calibrate(task, label_free_outputs, fit_intercept)[0]
        return replace(model, label_free_head=label_free_head), score

    def refit_ensemble[H: Head](self, model: FittedModel[H]) -> FittedModel[H]:
        """Keep the members' weights and the calibration, when no target can be held out."""
        if model.ensemble is None:
            return model
        ensemble = self._create_fitter(model).refit(model.ensemble, self.task)
        return replace(model, ensemble=ensemble)

    def pool_outputs(self, model: FittedModel[Any]) -> PooledOutputs:
        """Return the outputs of the fitted graph, all of whose nodes are recognized."""
        data = model.attach_labels(self.data, np.arange(self.data.graph.n_nodes))
        outputs = self.result.inference.outputs
        return model.predictor.compute_outputs(Subgraph(data), self.n_threads, outputs)

    def adapt_head[H: Head](
        self, model: FittedModel[H], pooled: PooledOutputs
    ) -> FittedModel[H]:
        """Without y_val, correct the calibration by the outputs of the unlabeled nodes."""
        outputs = pooled.outputs
        label_counts = np.bincount(self.task.node_indices, minlength=outputs.shape[1])
        nodes = np.flatnonzero((label_counts == 0) & ~pooled.is_label_free)
        if self.has_y_val or len(nodes) == 0:
            return model
        n_samples = min(MAX_HOLDOUT_SAMPLES, MAX_HOLDOUT_VALUES // len(outputs))
        nodes = np.random.default_rng(self.seed).permutation(nodes)[:n_samples]
        return replace(model, head=model.head.adapt(self.task, outputs[:, nodes]))

    def store_labels[H: Head](self, model: FittedModel[H]) -> FittedModel[H]:
        """Return `model` with the training labels, if its predictions depend on them."""
        if model.has_features and model.ensemble and not model.ensemble.members:
            model = replace(model, ensemble=None)
        if not model.needs_labels:
            return replace(model, fitted_labels=None, label_free_head=None)
        preprocessor, recognizer = model.preprocessor, None
        # Without features, the preprocessor puts the nodes of the first fit first.
        if model.has_features or self.data.graph.n_nodes > preprocessor.n_features:
            recognizer = NodeRecognizer.fit(self.data, preprocessor.n_plain_features)
        labels = LabelInputs.from_samples(
            self.task.node_indices, self.task.encode_targets()
        )
        fitted_labels = FittedLabels.fit(self.data, labels, recognizer, model.has_features)
        return replace(model, fitted_labels=fitted_labels)
