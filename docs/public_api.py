"""The names that the API reference lists, and whose docstrings the tests validate."""

import inspect
from importlib import import_module
from importlib.util import find_spec

import disen

# The `__all__` of each of these modules is public. The other packages are internal.
MODULES = [
    "disen",
    "disen.model_selection",
    "disen.explain",
    "disen.plot",
    "disen.metrics",
    "disen.generative",
    "disen.io",
    *(["disen.anndata"] if find_spec("anndata") else []),
    "disen.cluster",
    "disen.datasets",
    "disen.factors",
]
# Of these modules, only the types of the estimators' attributes are public.
PARTLY_PUBLIC_MODULES = {"disen.factors": ["Factor", "FactorReport", "Factors"]}
# Methods that only disen's own packages call.
INTERNAL_MEMBERS = {
    "build_embedding_kernel",
    "state_dict",
    "from_state_dict",
    "fit_with_executor",
}


def get_public_names(module_name: str) -> list[str]:
    """Return the classes and functions that a public module exports."""
    module = import_module(module_name)
    names = PARTLY_PUBLIC_MODULES.get(module_name, module.__all__)
    values = {name: getattr(module, name) for name in names}
    return [
        name
        for name, value in values.items()
        # A name that `disen` itself exports is listed only there.
        if callable(value) and (module is disen or value is not getattr(disen, name, None))
    ]


def get_public_methods(cls: type) -> list[str]:
    """Return the public methods of `cls`, without those inherited from other libraries."""
    return [
        name
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if not name.startswith("_")
        and name not in INTERNAL_MEMBERS
        and (getattr(method, "__module__", None) or "").startswith("disen.")
    ]
