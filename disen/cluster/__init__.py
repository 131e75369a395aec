"""Fitting, prediction and embedding on a Dask cluster."""

from .classification import fit, fit_many, predict, predict_interval, predict_proba
from .transformation import lay_out, transform

__all__ = [
    "fit",
    "fit_many",
    "lay_out",
    "predict",
    "predict_interval",
    "predict_proba",
    "transform",
]
