"""The names of the output files, and recognition of those that an earlier run wrote."""

import re
from pathlib import Path

from .._utils.errors import InputError
from ..io import FileModel
from ..saving import load

PREDICTIONS_FILE = "predictions.csv"
EMBEDDING_FILE = "embedding.csv"
MODEL_FILE = "model.npz"
REPORT_FILE = "report.html"
LINKS_FILE = "links.csv"
SCORES_FILE = "scores.csv"
EDGE_FACTORS_FILE = "edge_factors.csv"
FACTORS_FILE = "factors.csv"
GRAPHML_FILE = "graph.graphml"
NOVELTY_FILE = "novelty.csv"
ANNDATA_FILE = "annotated.h5ad"
DEMO_TABLE_FILE = "digits.csv"
DEMO_IMAGE_FILE = "map.png"
RESULT_FILES = (PREDICTIONS_FILE, EMBEDDING_FILE, MODEL_FILE, REPORT_FILE)

DEMO_IMAGE_SOFTWARE = "disen demo"
ANNDATA_SIGNATURE = b"written by disen"
# A pattern that occurs near the start of each output file. A file name alone does not
# prove that disen wrote a file, and so does not justify deleting it. `EMBEDDING_FILE`
# needs no entry, because every subcommand replaces it.
FILE_SIGNATURES = {
    PREDICTIONS_FILE: rb'"id",("label","confidence","p_|"prediction","lower","upper")',
    MODEL_FILE: b"disen model",
    REPORT_FILE: " · disen</title>".encode(),
    LINKS_FILE: b'^"source","target","score"',
    SCORES_FILE: b'^"source","target","score"',
    EDGE_FACTORS_FILE: rb'^"source","target"(,"share_|\n)',
    FACTORS_FILE: b'^"factor","edge_fraction","reproducibility"',
    GRAPHML_FILE: b"<desc>disen</desc>",
    NOVELTY_FILE: b'^"id","novelty"',
    ANNDATA_FILE: ANNDATA_SIGNATURE,
    DEMO_TABLE_FILE: b'"id","digit","pixel 0",',
    DEMO_IMAGE_FILE: b"Software\0" + DEMO_IMAGE_SOFTWARE.encode(),
}
SIGNATURE_SEARCH_BYTES = 4096


def is_output_file(path: Path) -> bool:
    """Return whether a subcommand wrote `path`, whose name is in `FILE_SIGNATURES`."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            if not re.search(FILE_SIGNATURES[path.name], file.read(SIGNATURE_SEARCH_BYTES)):
                return False
        # `disen.save` writes the same container around a bare estimator.
        return path.name != MODEL_FILE or isinstance(load(path), FileModel)
    except InputError, OSError:
        return False
