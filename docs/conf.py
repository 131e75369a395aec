"""The Sphinx configuration. The build makes no network request."""

import sys
from importlib.metadata import version as get_version
from importlib.util import find_spec
from pathlib import Path

from sphinx_gallery.sorting import ExplicitOrder

sys.path.append(str(Path(__file__).parent))

project = "disen"
copyright = "The disen developers"
release = get_version("disen")

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_argparse_cli",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
    "reference_pages",
]
exclude_patterns = ["tutorials"]  # sphinx-gallery copies these into generated/
default_role = "py:obj"
myst_heading_anchors = 4
highlight_language = "none"
smartquotes = False  # they would alter "auto" and --flag

autodoc_typehints = "none"  # the docstrings give the types
autosummary_generate = False  # reference_pages.py writes the pages
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "tutorials",
    "gallery_dirs": "generated/tutorials",
    # Without anndata, its tutorial is shown and not run.
    "filename_pattern": r"\.py$" if find_spec("anndata") else r"(?<!annotating_cells)\.py$",
    "within_subsection_order": ExplicitOrder(
        ["citation_graph.py", "fraud_with_relations.py", "missing_links.py", "*"]
    ),
    "abort_on_example_error": True,
    "capture_repr": (),
    "download_all_examples": False,
    "min_reported_time": sys.maxsize,
    "show_signature": False,
    "write_computation_times": False,
}

html_theme = "furo"
html_title = "disen"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = False
copybutton_exclude = ".linenos, .gp, .go"
