"""Saving and loading of model files."""

from pathlib import Path
from typing import Any

from .._utils.archive import UnsupportedVersionError, make_archive_writer, read_archive
from .._utils.errors import InputError, InputTypeError
from .._utils.files import PathLike, Writer, write_files
from .._utils.serializer import map_records
from .migrations import MIGRATIONS
from .registry import build_object, get_kind

FORMAT_NAME = "disen model"
FORMAT_VERSION = 4
READABLE_VERSIONS = range(1, FORMAT_VERSION + 1)


def save(model: object, path: PathLike) -> None:
    """Save a model, fitted or not, to a file that `load` reads.

    The file holds JSON and arrays, and no pickle. It contains what the model needs to
    predict, which can include its training rows and labels.

    Parameters
    ----------
    model : estimator
        An estimator of disen, or a model from `disen.io` or `disen.anndata`. A `callback`
        parameter is omitted with a warning.
    path : str or path-like
        No suffix is appended. The write is atomic: on failure, an existing file is intact.

    Raises
    ------
    TypeError
        If `model` is of another type, or has a function as any other parameter.

    See Also
    --------
    load : Reads the file.

    Examples
    --------
    >>> import disen
    >>> edges, y = [(0, 1), (2, 3)], ["cat", None, None, "dog"]
    >>> model = disen.IPGDNClassifier(random_state=0).fit(None, y, graph=edges)
    >>> disen.save(model, "model.npz")
    >>> disen.load("model.npz").predict(None, graph=edges).tolist()
    ['cat', 'cat', 'dog', 'dog']
    """
    write_files({Path(path): make_model_writer(model)})


def make_model_writer(model: object) -> Writer:
    """Return a function that writes `model` to a binary file."""
    if get_kind(model) is None:
        raise InputTypeError(
            f"save takes a disen model and a path; got a {type(model).__name__} as the "
            "model."
        )
    return make_archive_writer(FORMAT_NAME, FORMAT_VERSION, model, get_kind)


def load(path: PathLike) -> Any:
    """Load a model that `save` or the command line wrote.

    Loading executes no code from the file. Files of every earlier format version open.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The model, of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, inconsistent or of a newer format version.

    See Also
    --------
    save : Writes the file.

    Examples
    --------
    >>> import disen
    >>> disen.save(disen.CouplingSNE(perplexity=10), "model.npz")
    >>> disen.load("model.npz")
    CouplingSNE(perplexity=10)
    """
    with Path(path).open("rb") as file:
        try:
            version, records = read_archive(file, FORMAT_NAME, READABLE_VERSIONS)
            for migrate_record in MIGRATIONS[version - 1 :]:
                records = map_records(migrate_record, records)
            model = map_records(build_object, records)
            if get_kind(model) is None:
                raise ValueError(f"the root value is a {type(model).__name__}")
        except ModuleNotFoundError:
            raise
        except UnsupportedVersionError as error:
            raise InputError(
                f"{path} has format version {error.version}, and this disen reads versions "
                f"1 to {FORMAT_VERSION}. Upgrade disen."
            ) from None
        except Exception as error:  # an edited state can raise any type in a converter
            raise InputError(
                f"{path} is not a disen model, or is truncated or corrupt: {error}."
            ) from error
    return model
