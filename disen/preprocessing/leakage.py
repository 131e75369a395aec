"""Detection of a column that determines the labels."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .blending import Doubles
from .vocabulary import normalize_term

MIN_LEAKAGE_SAMPLES, MAX_LEAKAGE_SAMPLES = 20, 3000
# A column leaks the label if its error rate is at most this fraction of the chance rate.
MAX_RELATIVE_ERROR = 0.03


class TargetLeakageDetector:
    """Test whether a single column determines the labels, on a sample of labeled rows."""

    def __init__(self, codes: NDArray[np.intp], classes: Iterable[str]) -> None:
        """`codes` holds each row's index into `classes`, or -1."""
        self.is_unlabeled, labeled = codes < 0, np.flatnonzero(codes >= 0)
        self.row_indices = np.random.default_rng(0).permutation(labeled)[
            :MAX_LEAKAGE_SAMPLES
        ]
        self.codes = codes[self.row_indices]
        self.names = np.array([normalize_term(name) for name in classes], object)
        frequencies = np.bincount(self.codes) / len(self.codes)
        self.chance_error = 1 - np.sum(frequencies**2)

    @classmethod
    def from_targets(cls, targets: Doubles) -> Self:
        """Return a detector whose classes are the quartiles of numeric `targets`."""
        edges = np.nanquantile(targets, [0.25, 0.5, 0.75])
        # Both sides, so that a value that fills several quartiles is a class of its own.
        codes = np.searchsorted(edges, targets) + np.searchsorted(edges, targets, "right")
        return cls(np.where(np.isnan(targets), -1, codes), [""] * 7)

    def check_numbers(self, values: Doubles) -> bool:
        """Return whether thresholds on `values`, or equal values, predict the labels."""
        if len(self.row_indices) < MIN_LEAKAGE_SAMPLES:
            return False
        keys = np.nan_to_num(values[self.row_indices], nan=-1e300)
        n_classes = len(np.unique(self.codes))
        if n_classes < len(keys) / 4 and np.ptp(keys) > 0:
            sorted_codes = self.codes[np.argsort(keys, kind="stable")]
            n_errors = np.count_nonzero(np.diff(sorted_codes)) - n_classes + 1
            if n_errors <= MAX_RELATIVE_ERROR * self.chance_error * len(keys):
                return True
        return self._check_ties(keys)

    def check_text(self, strings: Sequence[str]) -> bool:
        """Return whether equal strings have equal labels, or each contains its label."""
        if len(self.row_indices) < MIN_LEAKAGE_SAMPLES:
            return False
        sample = [normalize_term(strings[index]) for index in self.row_indices]
        if self._check_ties(np.unique(np.array(sample, object), return_inverse=True)[1]):
            return True
        match_rate, baseline_rate = (
            np.mean(list(map(str.__contains__, sample, self.names[codes], strict=True)))
            for codes in (self.codes, np.roll(self.codes, 1))
        )
        is_contained = match_rate >= 1 - MAX_RELATIVE_ERROR
        return bool(is_contained and baseline_rate <= 1 - self.chance_error / 2)

    def _check_ties(self, keys: NDArray[np.number]) -> bool:
        """Return whether rows with equal `keys` almost always have equal labels."""
        order = np.argsort(keys, kind="stable")
        is_error = (np.diff(self.codes[order]) != 0)[np.diff(keys[order]) == 0]
        if len(is_error) < max(len(keys), MIN_LEAKAGE_SAMPLES) / 2:
            return False
        return bool(is_error.mean() <= MAX_RELATIVE_ERROR * self.chance_error)
