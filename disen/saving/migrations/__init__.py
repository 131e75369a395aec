"""The migrations from each model file format to the next.

Format 1 stored each object's attributes under their Python names. Each module here maps
some of its kinds to converters, which turn those attributes into the state that format 2
stores. Converters operate on plain data and records, so they depend on the two formats and
on no class.
"""

from ..._utils.serializer import Record
from . import classifier, embedding, expression, factors, files, model_selection, neighbors
from .common import Converter

CONVERTERS: dict[str, Converter] = (
    classifier.CONVERTERS
    | embedding.CONVERTERS
    | expression.CONVERTERS
    | factors.CONVERTERS
    | files.CONVERTERS
    | model_selection.CONVERTERS
    | neighbors.CONVERTERS
)


def migrate_version_1(record: Record) -> Record:
    """Convert one record, whose nested records are already converted."""
    if record.kind not in CONVERTERS:
        raise ValueError(f"unknown object kind {record.kind!r}")
    return CONVERTERS[record.kind](record.state)


def migrate_version_2(record: Record) -> Record:
    """Convert one record. Format 2 had no relation prior and no coverage threshold."""
    if record.kind == "ensemble":
        return Record(record.kind, record.state | {"min_coverage": 0.0})
    if record.kind != "graph_schema":
        return record
    # Without relations the flag has no effect, and takes the value of a new fit.
    has_relation_prior = record.state["relations"] is None
    return Record(record.kind, record.state | {"has_relation_prior": has_relation_prior})


def migrate_version_3(record: Record) -> Record:
    """Convert one record. Format 3 had no block model and no reference cells."""
    new_keys = {"ensemble": ["block_model"], "file_model": ["cell_reference"]}
    return Record(record.kind, record.state | dict.fromkeys(new_keys.get(record.kind, [])))


# Item i converts format i + 1 to format i + 2.
MIGRATIONS = (migrate_version_1, migrate_version_2, migrate_version_3)
