"""Exceptions for invalid user input, as distinct from defects in disen."""


class InputError(ValueError):
    """An argument or a file has an invalid value. The message names the cause."""


class InputTypeError(TypeError):
    """An argument has an invalid type. The message names the cause."""
