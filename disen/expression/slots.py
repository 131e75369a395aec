"""Names that an AnnData can store."""


def escape_column_name(name: str) -> str:
    """Replace each slash, which HDF5 reads as a path separator, by a vertical bar."""
    return name.replace("/", "|")
