"""Selecting a regressor's target transform on held-out targets.

The distribution of the targets alone cannot tell a heavy tail from a small group with a
distant mean. Compressing that gap amplifies the noise within the large group, and the
inverse then amplifies the errors in the small one.
"""

from functools import reduce

import numpy as np

from ..ensemble.fitting import EnsembleFitter
from ..nn.data import GraphData
from ..training.numeric_targets import TargetTransform
from ..training.selection import MIN_VALIDATION_SAMPLES, N_FOLDS
from ..training.tasks.regression import RegressionTask
from .heads import RegressionHead

# Further folds are held out until there are this many samples.
MIN_HELD_OUT_SAMPLES = 1000
# Limits the rounds of the boosted trees, which approximate the model.
MAX_TREE_EPOCHS = 20
# A compression also gives better intervals, and keeps predictions within the targets'
# range. So it is dropped only if the squared error without it is below this fraction.
MAX_ERROR_RATIO = 0.8


def select_target_transform(
    task: RegressionTask, data: GraphData, n_plain_features: int, n_threads: int
) -> TargetTransform:
    """Return a transform that makes the values of `task` about normal, or a linear one."""
    compression = TargetTransform.fit(task.values)
    if not compression.width or len(task) < MIN_VALIDATION_SAMPLES:
        return compression
    standardization = TargetTransform().standardize(task.values)
    fitter = EnsembleFitter(data, n_plain_features, 1.0, MAX_TREE_EPOCHS, 0, n_threads)
    compressed_error, error = (
        _compute_held_out_error(each, task, fitter)
        for each in (compression, standardization)
    )
    return standardization if error < MAX_ERROR_RATIO * compressed_error else compression


def _compute_held_out_error(
    transform: TargetTransform, task: RegressionTask, fitter: EnsembleFitter
) -> float:
    """Return the weighted sum of squared errors, in units of the targets' range."""
    held_out_tasks, outputs = [], []
    for fold in range(N_FOLDS):
        training, held_out = task.split(1 / N_FOLDS, np.random.default_rng(0), fold)
        held_out_tasks.append(held_out)
        outputs.append(
            fitter.predict_held_out(
                "trees", training.transform(transform), held_out.transform(transform)
            )
        )
        if sum(map(len, outputs)) >= MIN_HELD_OUT_SAMPLES:
            break
    held_out = reduce(RegressionTask.concatenate, held_out_tasks)
    all_outputs = np.vstack(outputs).T
    calibration_task = held_out.transform(transform).reindex(np.arange(len(held_out)))
    head = RegressionHead(transform).calibrate(calibration_task, all_outputs, False)[0]
    errors = (head.predict(all_outputs) - held_out.values) / np.ptp(task.values)
    return float(held_out.sample_weights @ errors**2)
