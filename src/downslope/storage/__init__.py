"""Arrays and metadata to one checked file, and back."""

from downslope.storage.atomic import replacing
from downslope.storage.codec import from_tree, to_tree
from downslope.storage.container import FORMAT_VERSION, read, write
from downslope.storage.partial import scratch_folder
from downslope.storage.trees import read_tree, write_tree

__all__ = [
    "FORMAT_VERSION",
    "from_tree",
    "read",
    "read_tree",
    "replacing",
    "scratch_folder",
    "to_tree",
    "write",
    "write_tree",
]
