"""Arrays and metadata to one checked file, and back."""

from downslope.storage.atomic import replacing
from downslope.storage.container import FORMAT_VERSION, read, write

__all__ = ["FORMAT_VERSION", "read", "replacing", "write"]
