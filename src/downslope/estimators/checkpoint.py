"""Save a fit's progress as it goes, so that a killed run can end on the same bits."""

import hashlib
import os
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.estimators.member import Member
from downslope.storage import read_tree, write_tree

_SHARE_OF_TIME = 0.05  # spent on writing, at most
_HASHED_AT_ONCE = 1 << 20


def fingerprint(settings: object, *arrays: Array | None) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        if array is not None and array.size:
            step = max(1, _HASHED_AT_ONCE * len(array) // array.size)
            for start in range(0, len(array), step):
                digest.update(np.ascontiguousarray(array[start : start + step]).data)
    return digest.hexdigest()


class Checkpoint:
    """The latest end-of-epoch snapshot of each network. Training is repeatable from any of them."""

    def __init__(self, path: str | os.PathLike[str], seed: int) -> None:
        self._path, self._lock = Path(path), threading.Lock()
        self._tree: dict[str, Any] = {"kind": "checkpoint", "seed": seed, "members": {}}
        self._due = 0.0
        if self._path.exists():
            self._tree = read_tree(path)
            if self._tree.get("kind") != "checkpoint":
                raise ValueError(f"{path} is not a checkpoint; choose another path for it")
        self.seed: int = self._tree["seed"]

    def belongs_to(self, fit: str) -> None:
        if self._tree.setdefault("fit", fit) != fit:
            raise ValueError(
                f"{self._path} is the checkpoint of a fit with other data or settings; repeat"
                " those to resume, or delete it to start afresh"
            )

    def member(self, key: str) -> Member | None:
        saved = self._tree["members"].get(key)
        return None if saved is None else Member.from_tree(saved)

    def note(self, key: str, member: Member) -> None:
        """Write a member's state if it has finished, or if a write is due."""
        started = time.perf_counter()
        if member.finished or started >= self._due:
            with self._lock:
                self._tree["members"][key] = member.to_tree()
                write_tree(self._path, self._tree)
                self._due = started + (time.perf_counter() - started) / _SHARE_OF_TIME
