"""Graph node classification and t-SNE- and UMAP-style embeddings, on a CPU."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = [
    "Coupling",
    "CouplingSNE",
    "GraphSmoother",
    "IPGDNClassifier",
    "IPGDNLinkPredictor",
    "IPGDNRegressor",
    "OnGraph",
    "cluster",
    "datasets",
    "explain",
    "generative",
    "load",
    "metrics",
    "model_selection",
    "plot",
    "save",
]

# Every name is imported on first access. The command line can then set up its signal
# handling before NumPy and scikit-learn load, and `anndata` and `io` stay optional.
_DEFINING_MODULES = {
    "Coupling": "coupling",
    "CouplingSNE": "coupling",
    "GraphSmoother": "smoother",
    "IPGDNClassifier": "ipgdn",
    "IPGDNLinkPredictor": "ipgdn",
    "IPGDNRegressor": "ipgdn",
    "OnGraph": "model_selection",
    "load": "saving",
    "save": "saving",
}

if TYPE_CHECKING:
    from . import anndata as anndata
    from . import cluster, datasets, explain, generative, metrics, model_selection, plot
    from . import io as io
    from .coupling import Coupling, CouplingSNE
    from .ipgdn import IPGDNClassifier, IPGDNLinkPredictor, IPGDNRegressor
    from .model_selection import OnGraph
    from .saving import load, save
    from .smoother import GraphSmoother
else:

    def __getattr__(name: str) -> object:
        if name in _DEFINING_MODULES:
            return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
        if name.isidentifier() and name[0] != "_" and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
