"""The sample models, and their committed files, which every later version must load.

`python -m tests.saving.samples` writes each missing file of the current format version,
with the model's predictions beside it. It never overwrites a file.
"""

from pathlib import Path

import numpy as np

import disen
from disen.saving import FORMAT_VERSION

from .command_samples import COMMAND_SAMPLES
from .estimator_samples import ESTIMATOR_SAMPLES

FILES_DIRECTORY = Path(__file__).parent / "files"
SAMPLES = ESTIMATOR_SAMPLES | COMMAND_SAMPLES


def write_missing_files(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name, sample in SAMPLES.items():
        if not (path := directory / f"{name}.npz").exists():
            model = sample.fit()
            np.save(path.with_suffix(".npy"), sample.predict(model))
            disen.save(model, path)


if __name__ == "__main__":
    write_missing_files(FILES_DIRECTORY / f"version-{FORMAT_VERSION}")
