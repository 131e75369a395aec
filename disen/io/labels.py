"""The label column."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.formatting import format_count, format_list
from .table import ColumnTable, normalize_name
from .values import MISSING, FloatArray, match_pattern

MAX_CLASSES = 100
DEFAULT_UNLABELED = ("unknown", "unlabeled", "unlabelled")


class Labels(NamedTuple):
    """The labels of `column`. `codes` holds each node's index into `classes`, or -1."""

    column: str
    classes: NDArray[np.object_]
    codes: NDArray[np.intp]

    def names(self) -> NDArray[np.object_]:
        """Return each node's label, or None."""
        return np.array([*self.classes, None], dtype=object)[self.codes]


def normalize_label(label: str) -> str:
    """Return the key under which two spellings of one class are equal."""
    label = re.sub(r"^(-?\d+)\.0+$", r"\1", label.strip())
    # Only case distinguishes the letters A and a, or the genotypes Aa and aa.
    key = normalize_name(label).removesuffix(".")
    return key if len(key) > 2 or key == "no" else label


def read_labels(table: ColumnTable, column: str, unlabeled: Collection[str]) -> Labels:
    """Encode `column`. An empty field, or a value in `unlabeled`, gets the code -1."""
    encoded = table.get_text(column).dictionary_encode()
    spellings, indices = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
    missing_keys = {"", *map(normalize_label, unlabeled or DEFAULT_UNLABELED)}
    groups: dict[str, Counter[str]] = {}
    for spelling, count in zip(spellings, np.bincount(indices).tolist(), strict=True):
        if (key := normalize_label(spelling)) not in missing_keys:
            is_integer = re.fullmatch(r"-?\d+", key)
            name = key if is_integer else normalize("NFC", spelling.strip())
            groups.setdefault(key, Counter())[name] += count
    keys = sorted(groups, key=get_natural_sort_key)
    classes = np.array([groups[key].most_common(1)[0][0] for key in keys], dtype=object)
    code_by_key = {key: code for code, key in enumerate(keys)}
    spelling_codes = [code_by_key.get(normalize_label(text), -1) for text in spellings]
    codes = np.array(spelling_codes, np.intp)[indices]
    table.notes.append(
        f"Label: column {column}; {np.sum(codes >= 0):,} of {len(codes):,} labelled, in "
        + format_count(len(classes), "class")
    )
    if merged := [" = ".join(group) for group in groups.values() if len(group) > 1]:
        table.notes.append(f"Merged into one class: {format_list(merged)}")
    if found := [x for x in spellings if x and normalize_label(x) in missing_keys]:
        table.notes.append(f"Read as no label: {format_list(found)}")
    pattern = "|".join([MISSING, "-1", *DEFAULT_UNLABELED])
    for name in classes[match_pattern(pa.array(classes, pa.string()), pattern)]:
        table.notes.append(
            f"{name!r} is a class; if it means no label, pass it to `unlabelled=`"
        )
    return Labels(column, classes, codes)


def read_targets(table: ColumnTable, column: str, unlabeled: Collection[str]) -> FloatArray:
    """Return the numbers of `column`, with NaN where missing or in `unlabeled`."""
    strings = table.get_text(column)
    keys = set(map(normalize_label, unlabeled or DEFAULT_UNLABELED))
    if found := [x for x in strings.unique().to_pylist() if normalize_label(x) in keys]:
        table.columns[column] = pc.if_else(pc.is_in(strings, pa.array(found)), "", strings)
        table.notes.append(f"Read as no label: {format_list(found)}")
    targets = table.require_numbers(column)
    known = targets[~np.isnan(targets)]
    if len(np.unique(known)) < 2:
        raise InputError(
            f"Column {column!r} of {table.source} needs two different numbers. An empty "
            "field, or a value passed to `unlabelled=`, marks a node without a value."
        )
    table.notes.append(
        f"Label: column {column}; {len(known):,} of {len(targets):,} have a value, from "
        f"{known.min():g} to {known.max():g}"
    )
    return targets


def get_natural_sort_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a case-insensitive sort key that puts 2 before 10."""
    tokens = enumerate(re.split(r"(\d+)", normalize_name(name)))
    return [(len(token), token) if index % 2 else token for index, token in tokens], name


def check_classes(labels: Labels, source: str) -> None:
    """Raise unless `labels`, read from the file `source`, can train a classifier."""
    n_classes, n_labeled = len(labels.classes), int(np.sum(labels.codes >= 0))
    location = f"Column {labels.column!r} of {source}"
    if n_classes < 2:
        content = f"only the class {labels.classes[0]!r}" if n_classes else "no label"
        raise InputError(
            f"{location} holds {content}, and needs two classes. An empty field, or a "
            "value passed to `unlabelled=`, marks a node without a label."
        )
    if n_classes > MAX_CLASSES and n_classes > n_labeled / 2:
        raise InputError(
            f"{location} has {n_classes:,} different values in {n_labeled:,} rows, so it "
            "holds names or measurements rather than classes. Pass another `label=`, or "
            "use disen regress."
        )
