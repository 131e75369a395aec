"""A Sphinx extension that writes a page for each public module, class and function."""

import inspect
from importlib import import_module
from pathlib import Path

from public_api import MODULES, get_public_methods, get_public_names
from sphinx.application import Sphinx
from sphinx.config import Config


def format_title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}\n\n"


def format_module_page(module: str) -> str:
    names = "".join(f"   {name}\n" for name in get_public_names(module))
    return (
        f"{format_title(module)}.. automodule:: {module}\n\n"
        f".. autosummary::\n   :toctree:\n   :signatures: none\n\n{names}"
    )


def format_object_page(module: str, name: str) -> str:
    value = getattr(import_module(module), name)
    page = f"{format_title(name)}.. currentmodule:: {module}\n\n"
    if not inspect.isclass(value):
        return f"{page}.. autofunction:: {name}\n"
    methods = "".join(f"   .. automethod:: {each}\n" for each in get_public_methods(value))
    return f"{page}.. autoclass:: {name}\n\n{methods}"


def write_pages(app: Sphinx, config: Config) -> None:
    directory = Path(app.srcdir, "generated", "reference")
    directory.mkdir(parents=True, exist_ok=True)
    for module in MODULES:
        (directory / f"module-{module}.rst").write_text(format_module_page(module))
        for name in get_public_names(module):
            page = format_object_page(module, name)
            (directory / f"{module}.{name}.rst").write_text(page)


def setup(app: Sphinx) -> None:
    app.connect("config-inited", write_pages)
