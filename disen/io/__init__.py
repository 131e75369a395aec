"""Reading nodes, edges and features from files, and writing results."""

from .._utils.optional import import_optional

for _library in ("pandas", "pyarrow"):
    import_optional(_library, "io")

from .dataset import Dataset, read_dataset, read_table  # noqa: E402
from .edges import read_edges  # noqa: E402
from .encoding import FeatureEncoder  # noqa: E402
from .features import read_features  # noqa: E402
from .model import FileModel  # noqa: E402
from .table import Dialect  # noqa: E402
from .writing import write_table  # noqa: E402

__all__ = [
    "Dataset",
    "Dialect",
    "FeatureEncoder",
    "FileModel",
    "read_dataset",
    "read_edges",
    "read_features",
    "read_table",
    "write_table",
]
