"""The estimators that are built on the routing network."""

from .classifier import IPGDNClassifier
from .fitted_model import FittedModel, prepare_data
from .link_predictor import IPGDNLinkPredictor
from .regressor import IPGDNRegressor

__all__ = [
    "FittedModel",
    "IPGDNClassifier",
    "IPGDNLinkPredictor",
    "IPGDNRegressor",
    "prepare_data",
]
