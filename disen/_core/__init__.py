"""The compiled kernels, which operate on arrays and do not validate their arguments.

Each module is built once per SIMD target. Access kernels through this package
(`_core.routing.Router`), so that `set_simd_target` takes effect.
"""

import os
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .memory import aligned_zeros
from .openmp import set_openmp_environment

with set_openmp_environment():
    from . import cpu

    # GNU's runtime starts when it is loaded, and LLVM's at the first parallel region.
    cpu.parallel_for(lambda _: None, [None], 1)

if TYPE_CHECKING:
    from . import attraction as attraction
    from . import beliefs as beliefs
    from . import blocks as blocks
    from . import calibration as calibration
    from . import chains as chains
    from . import channel_norm as channel_norm
    from . import convolution as convolution
    from . import ivf as ivf
    from . import knn as knn
    from . import linalg as linalg
    from . import mesh as mesh
    from . import pairs as pairs
    from . import repulsion as repulsion
    from . import routing as routing
    from . import rowwise as rowwise
    from . import softmax as softmax
    from . import subgraphs as subgraphs
    from . import symmetric_routing as symmetric_routing
    from . import symmetrization as symmetrization
    from . import trees as trees
    from . import updates as updates

type FloatArray = NDArray[np.floating]

_MODULES = (
    "attraction",
    "beliefs",
    "blocks",
    "calibration",
    "chains",
    "channel_norm",
    "convolution",
    "ivf",
    "knn",
    "linalg",
    "mesh",
    "pairs",
    "repulsion",
    "routing",
    "rowwise",
    "softmax",
    "subgraphs",
    "symmetric_routing",
    "symmetrization",
    "trees",
    "updates",
)
_MIN_X86_64_LEVELS = {"float64": 0, "baseline": 0, "x86_64_v3": 3, "x86_64_v4": 4}

simd_target: str
real: np.dtype[np.floating]


def get_simd_targets() -> list[str]:
    """Return the built SIMD targets that this CPU supports, slowest first."""
    file_name = _MODULES[0] + EXTENSION_SUFFIXES[0]
    return [
        name
        for name, min_level in _MIN_X86_64_LEVELS.items()
        if min_level <= cpu.get_x86_64_level()
        and (Path(__file__).with_name(name) / file_name).exists()
    ]


def set_simd_target(name: str) -> None:
    """Load every kernel module for the target `name`. Do not call it during a fit."""
    global simd_target, real
    if name not in get_simd_targets():
        raise ValueError(
            f"DISEN_SIMD is {name!r}, but the targets that are compiled and that this "
            f"CPU supports are {get_simd_targets()}."
        )
    for module in _MODULES:
        globals()[module] = import_module(f"{__name__}.{name}.{module}")
    simd_target = name
    real = np.dtype(np.float64 if name == "float64" else np.float32)


def zeros(*shape: int) -> FloatArray:
    """Return a zero array of dtype `real`, aligned and padded by `aligned_zeros`."""
    return aligned_zeros(shape, real)


if not get_simd_targets():
    raise ImportError(
        "disen was compiled for no SIMD target that this CPU supports. Install it again "
        "with DISEN_TARGETS unset, and with pip's --no-cache-dir."
    )
set_simd_target(os.environ.get("DISEN_SIMD") or get_simd_targets()[-1])
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=cpu.release_threads)
