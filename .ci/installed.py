"""Smoke test of both estimators in an installation without optional dependencies."""

import sys

import numpy as np
from sklearn.datasets import load_digits

import disen
from disen import _core

assert disen.__file__.startswith(sys.prefix), disen.__file__
assert _core.cpu.has_openmp()
assert _core.get_simd_targets()[0] == "baseline", _core.get_simd_targets()
assert (_core.simd_target == "baseline") == (_core.cpu.get_x86_64_level() < 3)
X, digits = load_digits(return_X_y=True)
y = np.where(np.arange(len(X)) % 7 == 0, digits, -1)
classifier = disen.IPGDNClassifier(random_state=0).fit(X, y)
accuracy = np.mean(classifier.transduction_[y < 0] == digits[y < 0])
recall = disen.metrics.neighbor_recall(
    X, disen.CouplingSNE(random_state=0).fit_transform(X)
)
print(f"{_core.simd_target}: accuracy {accuracy:.3f}, recall {recall:.3f}")
assert accuracy > 0.9 and recall > 0.55
