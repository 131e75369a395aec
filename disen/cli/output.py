"""Writing a command's results to the output directory."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.files import Writer, write_files
from .._utils.formatting import format_list
from ..io import Dataset, FileModel
from ..io.writing import make_csv_writer
from ..plot.network import embed_graph
from ..prediction_analysis import PredictionAnalysis
from ..report import Report
from ..report.graphml import make_graphml_writer
from ..saving.archive import make_model_writer
from .cells import make_anndata_writer
from .console import Summary
from .options import CommonOptions
from .output_files import (
    ANNDATA_FILE,
    EMBEDDING_FILE,
    FILE_SIGNATURES,
    GRAPHML_FILE,
    MODEL_FILE,
    NOVELTY_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULT_FILES,
    is_output_file,
)
from .signals import handle_termination_signals

PROBABILITY_DECIMALS = 6


class OutputWriter:
    """Collects the output files of one run, and writes all of them or none.

    The constructor validates the output directory, so that a run fails before its fit.

    Parameters
    ----------
    options : CommonOptions
    file_names : iterable of str
        The files that the run will add, besides the embedding and the report.
    """

    def __init__(self, options: CommonOptions, file_names: Iterable[str]) -> None:
        self.directory, self.overwrite = options.out, options.overwrite
        self._input_paths = options.get_input_paths()
        self._file_names = [*file_names, EMBEDDING_FILE]
        if not options.no_report:
            self._file_names.append(REPORT_FILE)
        if options.graphml:
            self._file_names.append(GRAPHML_FILE)
        if options.h5ad:
            self._file_names.append(ANNDATA_FILE)
        self._options = options
        self._coordinates: FloatArray | None = None
        self._novelty_column: dict[str, object] = {}
        self._prediction_columns: dict[str, object] = {}
        self._writers: dict[str, Writer] = {}
        self._validate_directory()

    def reserve_file(self, name: str) -> None:
        """Extend `file_names` by a file that depends on the kind of input."""
        self._file_names.append(name)
        self._validate_directory()

    def add_file(self, name: str, writer: Writer) -> None:
        self._writers[name] = writer

    def add_predictions(
        self,
        ids: NDArray[np.object_],
        classes: NDArray[np.object_],
        analysis: PredictionAnalysis,
    ) -> None:
        rounded = analysis.probabilities.round(PROBABILITY_DECIMALS)
        columns = {
            "id": ids,
            "label": classes[analysis.y_pred],
            "confidence": analysis.confidence.round(PROBABILITY_DECIMALS),
        }
        columns |= zip((f"p_{name}" for name in classes), rounded.T, strict=True)
        self.add_prediction_columns(columns)

    def add_values(
        self, ids: NDArray[np.object_], values: FloatArray, intervals: FloatArray
    ) -> None:
        """Add a regressor's predictions. `intervals` has shape (n_nodes, 2)."""
        lower, upper = intervals.T
        columns = {"id": ids, "prediction": values, "lower": lower, "upper": upper}
        self.add_prediction_columns(columns)

    def add_prediction_columns(self, columns: Mapping[str, object]) -> None:
        """Append array-like columns to predictions.csv."""
        self._prediction_columns |= columns
        self.add_file(PREDICTIONS_FILE, make_csv_writer(self._prediction_columns))

    def add_novelty(self, ids: NDArray[np.object_], novelty: FloatArray) -> None:
        self._novelty_column = {"novelty": novelty}
        self.add_file(NOVELTY_FILE, make_csv_writer({"id": ids} | self._novelty_column))

    def add_cells(self, data: Dataset) -> None:
        """With --h5ad, add the input's cells with the results that were added so far."""
        if self._options.h5ad:
            columns = self._prediction_columns | self._novelty_column
            writer = make_anndata_writer(data.cells, columns, self._coordinates)
            self.add_file(ANNDATA_FILE, writer)

    def add_embedding(
        self,
        ids: NDArray[np.object_],
        coordinates: FloatArray | None,
        channels: FloatArray | None = None,
    ) -> None:
        """`coordinates` is (n_nodes, n_dims), `channels` (n_nodes, n_channels, dim)."""
        columns: dict[str, NDArray[np.generic]] = {"id": ids}
        self._coordinates = coordinates
        if coordinates is not None:
            n_dims = coordinates.shape[1]
            names = "xyz"[:n_dims] if n_dims <= 3 else [f"x{k + 1}" for k in range(n_dims)]
            columns |= zip(names, coordinates.T, strict=True)
        if channels is not None:
            for channel, index in np.ndindex(channels.shape[1:]):
                columns[f"channel{channel + 1}_{index + 1}"] = channels[:, channel, index]
        self.add_file(EMBEDDING_FILE, make_csv_writer(columns))

    def add_model(self, model: FileModel, summary: Summary) -> None:
        if model.predicts_links:
            summary.add_line(
                f"{MODEL_FILE} contains the edges, and a summary of each node's features"
            )
        elif model.holds_rows:
            summary.add_line(
                f"{MODEL_FILE} contains the features of the training rows, which it needs "
                "for new rows"
            )
        elif model.fitted_ids is not None:
            summary.add_line(f"{MODEL_FILE} contains the node ids and the edges")
        self.add_file(MODEL_FILE, make_model_writer(model))

    def add_report(self, report: Report, coordinates: FloatArray) -> None:
        """Add report.html, with a layout of the graph, and the file of --graphml."""
        options, graph_coordinates = self._options, None
        if report.edges:
            graph_coordinates = embed_graph(
                report.edges,
                random_state=options.seed,
                n_jobs=options.n_jobs,
                verbose=not options.quiet,
            )
        content = report.render_html(coordinates, graph_coordinates).encode()
        self.add_file(REPORT_FILE, lambda file: file.write(content))
        if options.graphml:
            writer = make_graphml_writer(report, coordinates, graph_coordinates)
            self.add_file(GRAPHML_FILE, writer)

    def commit(self, summary: Summary) -> None:
        """Write the added files, then delete the remaining outputs of an earlier run."""
        # A signal must neither discard finished results nor leave a mix of two runs.
        with handle_termination_signals(defer=True):
            self._validate_directory()  # another run may have finished in the meantime
            stale_names = self._list_stale_files()
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                write_files(
                    {self.directory / name: write for name, write in self._writers.items()}
                )
            except OSError as error:
                raise OSError(f"Could not write to {self.directory}: {error}") from error
            summary.add_line(f"Wrote {', '.join(self._writers)} to {self.directory}")
            for name in stale_names:
                (self.directory / name).unlink(missing_ok=True)
                summary.add_line(f"Deleted {name}, an output of an earlier run")
            for name in self._list_existing_files(RESULT_FILES):
                if name not in self._writers and not self._is_input(name):
                    summary.add_line(
                        f"Warning: kept {name}, which is not an output of the disen command"
                    )

    def _validate_directory(self) -> None:
        candidates = (self.directory, *self.directory.absolute().parents)
        nearest_existing = next(path for path in candidates if path.exists())
        if not nearest_existing.is_dir():
            raise NotADirectoryError(
                f"{nearest_existing} is a file, so --out cannot be {self.directory}."
            )
        if not os.access(nearest_existing, os.W_OK):
            raise PermissionError(
                f"Cannot write to {nearest_existing}. Pass another --out."
            )
        if input_names := [name for name in self._file_names if self._is_input(name)]:
            raise InputError(
                f"The results would replace the input file {input_names[0]} in "
                f"{self.directory}. Pass another --out."
            )
        if self.overwrite:
            return
        # Results that this run does not write count too: they would not match the new ones.
        existing_names = self._list_existing_files([*RESULT_FILES, *self._file_names])
        if existing_names := existing_names or self._list_stale_files():
            raise FileExistsError(
                f"{self.directory} already contains {format_list(existing_names)}. Pass "
                "another --out, or --overwrite."
            )

    def _list_existing_files(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if (self.directory / name).exists()]

    def _list_stale_files(self) -> list[str]:
        """Return the outputs of an earlier run that this run neither reads nor replaces."""
        return [
            name
            for name in FILE_SIGNATURES
            if name not in self._file_names
            and not self._is_input(name)
            and is_output_file(self.directory / name)
        ]

    def _is_input(self, name: str) -> bool:
        path = self.directory / name
        return path.exists() and any(
            other.exists() and path.samefile(other) for other in self._input_paths
        )
