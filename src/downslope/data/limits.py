"""The sizes past which input is refused. docs/files.md lists them."""

MAX_COLUMNS = 100_000
MAX_ARRAY_COLUMNS = 1 << 24
MAX_CATEGORIES = 200_000
MAX_INDICATORS = 2_000_000
MAX_RECORD_BYTES = 64 << 20
MAX_SHEET_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 16 << 30
# Tables pack about 10 to 1 and images up to 100 to 1; a file of nothing but zeros, 1,000 to 1.
MAX_PACKING_RATIO = 500
ANY_RATIO_BELOW_BYTES = 256 << 20


def require_unpackable(name: object, unpacked: int, packed: int, *, in_memory: bool = True) -> None:
    """Refuse a compressed file that unpacks to more than any real one does."""
    if unpacked > max(ANY_RATIO_BELOW_BYTES, MAX_PACKING_RATIO * packed):
        raise ValueError(
            f"{name} unpacks to over {MAX_PACKING_RATIO} times its size, which is past the limit;"
            " if it is a real data set, store it uncompressed"
        )
    if in_memory and unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{name} holds more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB for data read"
            " into memory; store it as Parquet, which is streamed"
        )


def require_few_columns(name: object, count: int, limit: int = MAX_COLUMNS) -> None:
    """Refuse a table or array that is too wide."""
    if count > limit:
        raise ValueError(f"{name} has {count:,} columns; the limit is {limit:,}")
