"""The steps of `disen classify` that differ between cells and other nodes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, override

from .._utils.errors import InputError
from .._utils.validation import FeatureMatrix
from ..expression.annotation import CellPredictions, CellReference, annotate_fitted_cells
from ..expression.batches import align_batches
from ..expression.classifier import get_default_params
from ..expression.genes import find_empty_cells
from ..expression.pooling import Probabilities
from ..expression.projection import get_representation
from ..expression.search import Indices
from ..io import Dataset, FileModel
from ..ipgdn import IPGDNClassifier
from .cells import read_batches, read_cell_batches
from .folds import FoldRunner
from .inputs import TrainingInputs
from .novelty import Novelty, split_cell_predictions
from .options import ClassifyOptions
from .output import OutputWriter
from .output_files import NOVELTY_FILE


class FittedOutputs(NamedTuple):
    """The model to save, and its final predictions. Only cells have a `novelty`."""

    file_model: FileModel
    probabilities: Probabilities
    novelty: Novelty | None


@dataclass(frozen=True)
class NodeSteps:
    """The steps for a table of nodes. -1 in `class_indices` is no label."""

    data: Dataset
    options: ClassifyOptions
    class_indices: Indices
    batches: Indices | None

    def align_inputs(self, inputs: TrainingInputs) -> TrainingInputs:
        """Return `inputs` with the batches of --batch-key aligned, if there are any."""
        if inputs.X is not None:
            return inputs._replace(X=self._align_batches(inputs.X, self.class_indices))
        if self.batches is not None:
            raise InputError("--batch-key aligns features, but the input has none.")
        return inputs

    def create_classifier(self) -> IPGDNClassifier:
        return IPGDNClassifier()

    def configure_runner(self, runner: FoldRunner) -> FoldRunner:
        return runner

    def build_outputs(
        self, model: IPGDNClassifier, inputs: TrainingInputs
    ) -> FittedOutputs:
        file_model = inputs.build_file_model(model, self.options)
        return FittedOutputs(file_model, model.label_distributions_, None)

    def _align_batches(self, X: FeatureMatrix, class_indices: Indices) -> FeatureMatrix:
        if self.batches is None:
            return X
        return align_batches(X, self.batches, class_indices, self.options.seed)


class CellSteps(NodeSteps):
    """The steps of `disen.anndata.spread_labels`. An empty cell has the batch -1."""

    @override
    def create_classifier(self) -> IPGDNClassifier:
        params, has_edges = self.options.estimator_params, self.data.edges is not None
        return IPGDNClassifier(
            **get_default_params(self.class_indices, params, has_edges=has_edges)
        )

    @override
    def configure_runner(self, runner: FoldRunner) -> FoldRunner:
        """Recompute the gene weights in each fold, since they leak held-out labels."""
        return replace(
            runner,
            X=self._align_batches(self._project_cells(None), self.class_indices),
            compute_features=lambda y: self._align_batches(self._project_cells(y), y),
        )

    @override
    def build_outputs(
        self, model: IPGDNClassifier, inputs: TrainingInputs
    ) -> FittedOutputs:
        file_model, probabilities, _ = super().build_outputs(model, inputs)
        X, graph, y = inputs.X, inputs.graph, self.class_indices
        assert X is not None
        predictions = CellPredictions.from_outputs(
            probabilities,
            model.score_samples(X, graph=graph),
            find_empty_cells(self.data.cells, self.options.layer),
        )
        predictions = annotate_fitted_cells(model, X, graph, y, self.batches, predictions)
        return FittedOutputs(
            replace(file_model, cell_reference=CellReference.from_cells(model, X, y)),
            *split_cell_predictions(predictions),
        )

    def _project_cells(self, class_indices: Indices | None) -> FeatureMatrix:
        use_rep, layer = self.options.use_rep, self.options.layer
        return get_representation(self.data.cells, use_rep, layer, [], class_indices)[0]


def create_steps(
    data: Dataset, options: ClassifyOptions, class_indices: Indices, output: OutputWriter
) -> NodeSteps:
    """Return the steps for the kind of nodes in `data`, and reserve their output files."""
    if data.cells is None:
        if options.min_confidence is not None:
            raise InputError("In disen classify, --min-confidence applies only to cells.")
        return NodeSteps(
            data, options, class_indices, read_batches(data, options.batch_key)
        )
    output.reserve_file(NOVELTY_FILE)
    batches = read_cell_batches(data, options.batch_key, options.layer)
    return CellSteps(data, options, class_indices, batches)
