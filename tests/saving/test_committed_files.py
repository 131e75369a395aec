"""Files that a released version wrote load completely."""

import numpy as np
import pytest

import disen

from .archives import get_fitted_model, serialize_model
from .samples import FILES_DIRECTORY, SAMPLES

FILES = sorted(FILES_DIRECTORY.glob("*/*.npz"))
parametrize_files = pytest.mark.parametrize(
    "file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}"
)


def test_every_sample_has_a_committed_file():
    assert {file.stem for file in FILES} == set(SAMPLES)


@parametrize_files
def test_predictions_match_the_recorded_ones(file, load_bytes):
    predict, model = SAMPLES[file.stem].predict, disen.load(file)
    actual = predict(model)
    # The tolerance covers the rounding differences between SIMD targets.
    np.testing.assert_allclose(actual, np.load(file.with_suffix(".npy")), atol=0.02)
    np.testing.assert_array_equal(predict(load_bytes(serialize_model(model))), actual)


def get_public_attribute_types(model):
    estimator = getattr(model, "estimator", model)
    return {
        name: type(getattr(estimator, name))
        for name in dir(estimator)
        if name.endswith("_") and not name.startswith("_") and hasattr(estimator, name)
    }


@parametrize_files
def test_public_attributes_match_a_new_fit(file):
    expected = get_public_attribute_types(get_fitted_model(file.stem))
    assert get_public_attribute_types(disen.load(file)) == expected
