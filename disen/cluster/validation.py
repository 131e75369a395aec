"""The check that a model supports a function of this package."""

from .._utils.errors import InputTypeError


def check_model_type(model: object, function_name: str, *supported: type) -> None:
    """Raise `InputTypeError` unless `model` is an instance of a `supported` class."""
    if not isinstance(model, supported):
        names = " or ".join(cls.__name__ for cls in supported)
        raise InputTypeError(
            f"model must be of type {names} for cluster.{function_name}; got "
            f"{type(model).__name__}."
        )
