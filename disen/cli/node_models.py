"""The steps that `classify`, `regress` and `predict` share."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.formatting import format_list
from ..io import Dataset
from ..ipgdn import IPGDNLinkPredictor
from ..ipgdn.edge_factors import get_factor_relations
from ..plot.layout import project_to_2d
from ..report import Report
from .backends import Backend, NodeModel
from .console import Summary
from .folds import FoldRunner
from .inputs import TrainingInputs
from .options import CommonOptions, SupervisedOptions
from .output import OutputWriter
from .output_files import MODEL_FILE, PREDICTIONS_FILE

OUTPUT_FILES = (PREDICTIONS_FILE, MODEL_FILE)
SIGNAL_NAMES = {
    "features": "the features",
    "graph": "the graph",
    "labels": "the labels of nearby nodes",
}


def fit_node_model[M: NodeModel](
    model: M,
    options: SupervisedOptions,
    inputs: TrainingInputs,
    y: NDArray[Any],
    backend: Backend,
    summary: Summary,
) -> M:
    """Set the parameters of `model` from `options`, fit it, and describe its inputs."""
    has_components = inputs.data.cells is not None
    model.set_params(
        random_state=options.seed,
        n_jobs=options.n_jobs,
        verbose=not options.quiet,
        scale="never" if has_components and options.scale == "auto" else options.scale,
        **options.estimator_params,
    )
    if inputs.graph is None:
        if options.estimator_params.get("learn_factors"):
            raise InputError(
                "--learn-factors infers factors of edges, so it needs --edges."
            )
        if model.directed is True:
            raise InputError("--directed describes the edges, so it needs --edges.")
        summary.add_line("Edges: the k-nearest-neighbor graph of the rows")
    backend.fit_model(model, inputs.X, y, inputs.graph)
    if model.model_.preprocessor.graph_schema.is_directed:
        summary.add_line("Edges: directed")
    if model.relations_:
        summary.add_line(f"Relations: {format_list(list(map(str, model.relations_)))}")
    summary.add_line(_describe_signals(model, inputs))
    return model


def _describe_signals(model: NodeModel, inputs: TrainingInputs) -> str:
    is_available = {"features": inputs.X is not None, "graph": inputs.graph is not None}
    used = ", ".join(SIGNAL_NAMES[signal] for signal in model.signals_)
    shares = ", ".join(
        f"{name.replace('_', ' ')} {share:.0%}" for name, share in model.members_.items()
    )
    return f"Signals used: {used} ({shares})" + "".join(
        f"; the model ignores {SIGNAL_NAMES[signal]}"
        for signal in is_available
        if is_available[signal] and signal not in model.signals_
    )


def add_inferred_relations(
    report: Report, model: NodeModel, inputs: TrainingInputs
) -> None:
    """Offer to color the edges by the relations that the model infers for unknown ones."""
    names, edges = get_factor_relations(model.model_), inputs.data.edges
    if names and edges and edges.relations is not None and pd.isna(edges.relations).any():
        endpoints, weights = model.edge_factors(inputs.X, graph=inputs.graph)
        report.add_edge_factors(endpoints, weights, [*map(str, names)], "inferred relation")


def create_fold_runner(
    options: SupervisedOptions, inputs: TrainingInputs, backend: Backend
) -> FoldRunner:
    return FoldRunner(
        inputs.X, inputs.graph, options.folds, options.seed, backend, not options.quiet
    )


def add_node_embedding(
    options: CommonOptions,
    output: OutputWriter,
    data: Dataset,
    embedding: FloatArray,
    model: NodeModel | IPGDNLinkPredictor,
) -> FloatArray | None:
    """Add embedding.csv to `output`. Return the 2-D projection, unless --no-report."""
    coordinates = None
    if not options.no_report:
        coordinates = project_to_2d(
            embedding,
            random_state=options.seed,
            n_jobs=options.n_jobs,
            verbose=not options.quiet,
        )
    channels = embedding.reshape(len(embedding), model.model_.config.n_channels, -1)
    output.add_embedding(data.ids, coordinates, channels)
    return coordinates
