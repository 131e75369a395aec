"""The argument parser, which must not import the estimators that it describes."""

import subprocess
import sys

import pytest

from disen import CouplingSNE, IPGDNClassifier, IPGDNLinkPredictor, IPGDNRegressor
from disen.cli.arguments import estimators
from disen.coupling.model import PRESETS


@pytest.mark.parametrize(
    ("parameters", "estimator"),
    [
        (estimators.CLASSIFIER_PARAMETERS, IPGDNClassifier),
        (estimators.REGRESSOR_PARAMETERS, IPGDNRegressor),
        (estimators.LINK_PARAMETERS, IPGDNLinkPredictor),
        (estimators.EMBEDDING_PARAMETERS, CouplingSNE),
    ],
)
def test_help_states_the_estimators_defaults(parameters, estimator):
    expected = {name: getattr(estimator(), name) for name in parameters}
    assert {name: parameter.default for name, parameter in parameters.items()} == expected


def test_coupling_choices_are_the_presets():
    assert estimators.EMBEDDING_PARAMETERS["coupling"].spec["choices"] == list(PRESETS)


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "disen", "classify", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--label" in process.stdout
    assert "argparse" in process.stderr and "numpy" not in process.stderr
