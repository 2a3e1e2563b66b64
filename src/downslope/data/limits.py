"""The sizes past which input is refused. docs/files.md lists them."""

from downslope._checks import InputError

MAX_COLUMNS = 100_000
MAX_ARRAY_COLUMNS = 1 << 24
MAX_CATEGORIES = 200_000
MAX_INDICATORS = 2_000_000
MAX_RECORD_BYTES = 64 << 20
MAX_SHEET_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 16 << 30
# Tables and images pack about 10 to 1; a file of nothing but zeros, 1,000 to 1.
MAX_PACKING_RATIO = 500
ANY_RATIO_BELOW_BYTES = 128 << 20


def require_unpackable(unpacked: int, packed: int, *, in_memory: bool = True) -> None:
    """Refuse a file that unpacks to more than any real one does."""
    if unpacked > max(ANY_RATIO_BELOW_BYTES, MAX_PACKING_RATIO * packed):
        raise InputError(
            f"it unpacks to over {MAX_PACKING_RATIO} times its size, which is past the limit;"
            " if it is a real data set, store it uncompressed"
        )
    if in_memory:
        require_loadable(unpacked)


def require_loadable(size: int) -> None:
    """Refuse to read more than the limit into memory at once."""
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"it holds more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB for data read into"
            " memory at once; a larger table must be Parquet, and streamed"
        )


def require_few_columns(name: str, count: int, limit: int = MAX_COLUMNS) -> None:
    """Refuse a table or array that is too wide."""
    if count > limit:
        raise InputError(f"{name} has {count:,} columns; the limit is {limit:,}")
