"""Model files: JSON and arrays in one `.npz` archive, without pickles."""

from .archive import FORMAT_VERSION, load, save

__all__ = ["FORMAT_VERSION", "load", "save"]
