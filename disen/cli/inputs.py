"""Reading and encoding the input files that the options name."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.validation import FeatureMatrix
from ..coupling import CouplingSNE
from ..expression.projection import get_gene_values, get_neighbor_graph
from ..io import Dataset, Dialect, FeatureEncoder, FileModel, read_dataset
from ..io.edges import EdgeColumns
from ..io.model import GraphInput
from ..ipgdn import IPGDNLinkPredictor
from ..report import Report
from ..saving import load
from .backends import NodeModel
from .console import Summary
from .options import FitOptions, InputOptions, LinksOptions, SupervisedOptions


class ReaderArguments(TypedDict):
    """The keyword arguments that `read_dataset` and `FileModel.read` have in common."""

    id: str | None
    ignore: list[str]
    color: list[str]
    features: Path | None
    edges: Path | None
    source: str | None
    target: str | None
    weight: str | None
    relation: str | None
    unknown_nodes: str
    dialect: Dialect


def get_reader_arguments(options: InputOptions) -> ReaderArguments:
    separator = "\t" if options.separator == r"\t" else options.separator
    return ReaderArguments(
        id=options.id,
        ignore=options.ignore,
        color=options.color,
        features=options.features,
        edges=options.edges,
        source=options.source,
        target=options.target,
        weight=options.weight,
        relation=options.relation,
        unknown_nodes=options.unknown_nodes,
        dialect=Dialect(
            options.header, separator, options.decimal, options.encoding, options.sheet
        ),
    )


def read_training_data(
    options: FitOptions,
    *,
    label: str | None = None,
    unlabelled: Sequence[str] = (),
    numeric_label: bool = False,
) -> Dataset:
    arguments = get_reader_arguments(options)
    if options.batch_key is not None and options.batch_key not in options.ignore:
        arguments["color"] = [*options.color, options.batch_key]  # so it is not a feature
    return read_dataset(
        options.nodes,
        label=label,
        unlabelled=unlabelled,
        numeric_label=numeric_label,
        categorical=options.categorical,
        **arguments,
    )


def load_file_model(path: Path) -> FileModel:
    model = load(path)
    if not isinstance(model, FileModel):
        raise InputError(
            f"{path} contains a bare {type(model).__name__}, without the encoding of its "
            "columns. Open it with disen.load, or pass a model.npz from disen classify, "
            "regress or embed."
        )
    return model


def create_report(options: InputOptions, data: Dataset, layer: str | None) -> Report | None:
    """Return a report with the requested columns and genes, or None with --no-report.

    Call this before the model runs, so that an unknown name fails early.
    """
    if options.genes and data.cells is None:
        raise InputError(
            "--genes requires an .h5ad file. For a table's columns, use --show."
        )
    if options.h5ad and data.cells is None:
        raise InputError("--h5ad requires an .h5ad file or a 10x directory as the input.")
    gene_values = get_gene_values(data.cells, options.genes, layer)
    requested_columns = [data.table.resolve_column(name, "show") for name in options.show]
    if conflicts := [name for name in requested_columns if name in data.roles.ignore]:
        raise InputError(f"--show names ignored columns: {format_list(conflicts)}.")
    if options.no_report:
        return None
    report = Report(data, requested_columns, gene_values)
    if report.withheld_columns:
        data.notes.append(
            "Not in the report unless passed to --show (free text, constant or mostly "
            f"unique): {format_list(report.withheld_columns)}"
        )
    return report


class TrainingInputs(NamedTuple):
    """A dataset, its fitted encoder, and the `X` and `graph` to pass to `fit`."""

    data: Dataset
    encoder: FeatureEncoder
    X: FeatureMatrix | None
    graph: GraphInput | None

    def build_file_model(
        self, estimator: NodeModel | IPGDNLinkPredictor | CouplingSNE, options: FitOptions
    ) -> FileModel:
        graph_source = "edges" if self.data.graph is not None else "scanpy"
        return FileModel.of(
            estimator.set_params(verbose=0),
            self.encoder,
            self.data,
            EdgeColumns(options.source, options.target, options.weight, options.relation),
            None if self.graph is None else graph_source,
        )


def encode_training_data(
    options: FitOptions,
    data: Dataset,
    summary: Summary,
    class_indices: NDArray[np.intp] | None = None,
) -> TrainingInputs:
    has_network = isinstance(options, SupervisedOptions | LinksOptions)
    encoder = FeatureEncoder(
        text=has_network,
        scale="never" if has_network else options.scale,  # or else the estimator scales
        use_rep=options.use_rep,
        layer=options.layer,
    )
    X = encoder.fit_transform(data, class_indices=class_indices)
    graph: GraphInput | None = data.edges
    if graph is None and data.cells is not None and options.batch_key is None:
        graph = get_neighbor_graph(data.cells, options.use_rep, options.layer, data.notes)
    summary.flush()
    if X is None and graph is None:
        raise InputError(
            f"No column of {data.table.source} is usable as a feature, and neither --edges "
            "nor --features was passed."
        )
    if X is None:
        summary.add_line("No features: the model uses only the edges")
    return TrainingInputs(data, encoder, X, graph)
