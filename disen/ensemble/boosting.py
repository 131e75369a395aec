"""Histogram gradient boosting with one multi-output tree per round.

scikit-learn's implementation has no public access to its trees, which a model file needs,
and grows one tree per class. Here splits are chosen on a random projection of the
gradients (Iosipoi and Vakhrushev 2022), so their cost does not depend on the class count.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..training.tasks.targets import Targets

N_BINS = _core.trees.N_BINS
MAX_DEPTH = 8
MAX_ROUNDS = 500
# The validation loss is evaluated at this interval, and may stall for this many rounds.
ROUNDS_PER_EVALUATION, N_ROUNDS_NO_CHANGE = 5, 20
# A lower loss counts if it is lower by this fraction, over the root of the sample count.
MIN_IMPROVEMENT = 0.1
LEARNING_RATE = 0.1
# Each tree is fitted on a sample of the rows, and each level on a sample of the columns.
ROW_FRACTION, MAX_ROWS_PER_TREE, COLUMN_FRACTION = 0.7, 20_000, 0.125
MIN_SAMPLED_COLUMNS = 6
MAX_SKETCH_SIZE = 7  # with the Hessian, two SIMD quads
# In samples of average Hessian. Small tables get less.
MIN_LEAF_SIZE, L2_PENALTY = 5.0, 30.0
MAX_NEWTON_STEP = 10.0
# Values that differ by less than this fraction of the column's range share a bin, so
# that rounding errors cannot move a row across a threshold.
MIN_RELATIVE_GAP = 1e-5


@dataclass(frozen=True)
class BoostedTrees:
    """A sum of complete binary trees, each in breadth-first order.

    Attributes
    ----------
    n_columns : int
        The width of the input table.
    columns, thresholds : arrays of shape (n_trees, n_leaves - 1)
        A row goes to the right child if its value in the column exceeds the threshold.
    leaf_values : array of shape (n_trees, n_leaves, n_outputs)
    """

    n_columns: int
    columns: NDArray[np.int32]
    thresholds: FloatArray
    leaf_values: FloatArray

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def _padded_leaf_values(self) -> FloatArray:
        *shape, n_outputs = self.leaf_values.shape
        padded = _core.zeros(*shape, 4 * math.ceil(n_outputs / 4))
        padded[:, :, :n_outputs] = self.leaf_values
        return padded

    def predict(self, table: FloatArray, n_threads: int) -> FloatArray:
        """Return the outputs, (n_rows, n_outputs), less the training targets' baseline."""
        if table.shape[1] != self.n_columns:
            raise ValueError(f"expected {self.n_columns} columns, got {table.shape[1]}")
        outputs = _core.zeros(len(table), self._padded_leaf_values.shape[2])
        _core.trees.add_leaf_values(
            np.ascontiguousarray(table, _core.real),
            np.ascontiguousarray(self.columns, np.int32),
            np.ascontiguousarray(self.thresholds, _core.real),
            np.ascontiguousarray(self._padded_leaf_values, _core.real),
            outputs,
            n_threads,
        )
        return outputs[:, : self.leaf_values.shape[2]]

    def state_dict(self) -> State:
        return {
            "n_columns": self.n_columns,
            "columns": self.columns.ravel(),
            "thresholds": self.thresholds,
            "leaf_values": self.leaf_values,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("BoostedTrees", state) as reader:
            n_columns = reader.read_integer("n_columns", 1, 2**31 - 1)
            leaf_values = reader.read_array("leaf_values", (None, None, None))
            n_trees, n_leaves, _ = leaf_values.shape
            reader.check(
                "leaf_values",
                n_leaves > 1 and n_leaves.bit_count() == 1,
                "have a power of 2 of leaves",
            )
            thresholds = reader.read_array("thresholds", (n_trees, n_leaves - 1))
            columns = reader.read_indices("columns", thresholds.size, n_columns)
        return cls(n_columns, columns.reshape(thresholds.shape), thresholds, leaf_values)


class _BinnedTable(NamedTuple):
    """Bin b of a column holds the values in (edges[b - 1], edges[b]]."""

    bins: NDArray[np.uint8]  # (n_columns, n_rows)
    edges: FloatArray  # (n_columns, N_BINS), padded with the largest float32
    bin_counts: NDArray[np.int32]


def _bin_table(table: FloatArray) -> _BinnedTable:
    """Cut each column at the gaps between distinct values that follow its quantiles."""
    columns = np.ascontiguousarray(table.T)
    bins = np.empty(columns.shape, np.uint8)
    edges = np.full((len(columns), N_BINS), np.finfo(np.float32).max, _core.real)
    bin_counts = np.ones(len(columns), np.int32)
    quantile_ranks = np.arange(1, N_BINS) * len(table) // N_BINS
    for index, column in enumerate(columns):
        ordered = np.sort(column)
        gaps = np.flatnonzero(np.diff(ordered) > MIN_RELATIVE_GAP * np.ptp(ordered))
        if len(gaps) >= N_BINS:
            following = np.searchsorted(gaps, quantile_ranks).clip(max=len(gaps) - 1)
            gaps = gaps[np.unique(following)]
        edges[index, : len(gaps)] = (ordered[gaps] + ordered[gaps + 1]) / 2
        bins[index] = np.searchsorted(edges[index, : len(gaps)], column)
        bin_counts[index] += len(gaps)
    return _BinnedTable(bins, edges, bin_counts)


class _TreeGrower:
    """Fit trees of one depth to the derivatives of a loss."""

    def __init__(self, table: FloatArray, rng: np.random.Generator, n_threads: int) -> None:
        self.binned, self.rng = _bin_table(table), rng
        self.depth = int(np.clip(round(math.log2(len(table) / 16)), 2, MAX_DEPTH))
        self.min_leaf_size = min(MIN_LEAF_SIZE, len(table) / 16)
        self.l2_penalty = min(L2_PENALTY, len(table) / 16)
        self.scratch = _core.zeros(
            n_threads, 2 ** (self.depth - 1) * N_BINS * (MAX_SKETCH_SIZE + 1)
        )

    def _sketch_derivatives(self, gradient: FloatArray, hessian: FloatArray) -> FloatArray:
        """Return each sample's relative Hessian and projected gradient, in 4 or 8 lanes."""
        n_samples, n_outputs = gradient.shape
        if n_outputs > MAX_SKETCH_SIZE:
            projection = self.rng.standard_normal((n_outputs, MAX_SKETCH_SIZE))
            gradient = gradient @ np.linalg.qr(projection).Q.astype(gradient.dtype)
        derivatives = _core.zeros(n_samples, 4 if n_outputs < 4 else 8)
        traces = hessian @ np.ones(n_outputs, hessian.dtype) + 1e-12
        derivatives[:, 0] = traces / traces.mean()
        derivatives[:, 1 : 1 + gradient.shape[1]] = gradient
        return derivatives

    def _sample_columns(self) -> NDArray[np.int32]:
        """Return the columns that each level may split, (depth, n_sampled)."""
        n_columns = len(self.binned.bins)
        n_sampled = max(round(COLUMN_FRACTION * n_columns), MIN_SAMPLED_COLUMNS)
        samples = [self.rng.permutation(n_columns)[:n_sampled] for _ in range(self.depth)]
        return np.array(samples, np.int32)

    def grow_tree(
        self, rows: NDArray[np.int32], targets: Targets, outputs: FloatArray
    ) -> BoostedTrees:
        """Fit one Newton step on some `rows`, and add it to the `outputs` of all rows."""
        gradient, hessian = targets.select(rows).compute_derivatives(outputs.take(rows, 0))
        derivatives = self._sketch_derivatives(gradient, hessian)
        columns, split_bins, leaves = _core.trees.grow_tree(
            self.binned.bins,
            self.binned.bin_counts,
            self._sample_columns(),
            rows,
            derivatives,
            self.l2_penalty,
            self.min_leaf_size,
            self.scratch,
        )
        gradient_sums, hessian_sums = (
            _core.trees.sum_by_leaf(values, leaves.take(rows), 2**self.depth)
            for values in (gradient, hessian)
        )
        penalty = self.l2_penalty * hessian.mean() + 1e-12
        steps = -gradient_sums / (hessian_sums + penalty)
        # A softmax has one redundant output, so its diagonal Hessian overshoots.
        rate = LEARNING_RATE * (1 - 1 / targets.softmax_size or 1)
        leaf_values = rate * steps.clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        outputs += leaf_values.take(leaves, 0)
        thresholds = self.binned.edges[columns, split_bins]
        return BoostedTrees(
            len(self.binned.bins), columns[None], thresholds[None], leaf_values[None]
        )


def fit_boosted_trees(
    table: FloatArray,
    targets: Targets,
    validation: tuple[FloatArray, Targets] | None,
    rng: np.random.Generator,
    n_threads: int,
    max_rounds: int = MAX_ROUNDS,
) -> BoostedTrees:
    """Fit trees to `targets`, which have one sample per row of the finite `table`.

    With a `validation` table and its targets, stop early and return the best rounds.
    """
    table = np.ascontiguousarray(table, _core.real)
    grower, trees = _TreeGrower(table, rng, n_threads), []
    outputs = np.tile(targets.baseline, (len(table), 1))
    validation_outputs = targets.baseline
    n_rows = min(math.ceil(ROW_FRACTION * len(table)), MAX_ROWS_PER_TREE)
    best_loss, n_kept = math.inf, max_rounds
    for n_trees in range(1, max_rounds + 1):
        rows = np.sort(rng.permutation(len(table))[:n_rows]).astype(np.int32)
        trees.append(grower.grow_tree(rows, targets, outputs))
        if validation is not None and n_trees % ROUNDS_PER_EVALUATION == 0:
            latest = _concatenate_trees(trees[-ROUNDS_PER_EVALUATION:])
            validation_outputs = validation_outputs + latest.predict(
                validation[0], n_threads
            )
            loss = float(validation[1].compute_losses(validation_outputs).sum())
            if loss < (1 - MIN_IMPROVEMENT / math.sqrt(len(validation[1]))) * best_loss:
                best_loss, n_kept = loss, n_trees
            elif n_trees - n_kept >= N_ROUNDS_NO_CHANGE:
                break
    return _concatenate_trees(trees[:n_kept])


def _concatenate_trees(parts: list[BoostedTrees]) -> BoostedTrees:
    return BoostedTrees(
        parts[0].n_columns,
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.thresholds for part in parts]),
        np.concatenate([part.leaf_values for part in parts]),
    )
