"""Save training's progress as it goes, so that a killed run can end on the same bits."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from downslope._checks import Array, InputError
from downslope.network.network import Network, Seed
from downslope.network.stepper import AnyLoss, objective_for
from downslope.network.training.datasets import Dataset, Shards, spread_sample
from downslope.network.training.validation import as_dataset
from downslope.storage import read_tree, write_tree

Tree = dict[str, Any]

_SHARE_OF_TIME = 0.05  # spent on writing, at most
_HASHED_AT_ONCE = 1 << 20  # elements, so that a memory map is never copied whole
_PROBED_ROWS = 2048
_PROBED_OUTPUTS = 1 << 22
_PROBED_DECADES = 2  # either side of 1, since two losses may differ only on large or small errors
_PROBE_SPREAD = 0.1  # of a probing network's weights: outputs that vary, and do not overflow


class Checkpoint:
    """One file with the latest snapshot of each of several runs, which may go on in threads.

    `seed` is for runs that were given none: the file's own, if it exists.
    """

    def __init__(self, path: str | os.PathLike[str], seed: int = 0) -> None:
        self._path, self._lock = Path(path), threading.Lock()
        self._due, self.seed = 0.0, seed
        self._digest: str | None = None
        self._snapshots: dict[str, Tree] = {}
        self._starts: list[str] = []  # see `starting_from`
        if self._path.exists():
            tree = read_tree(path)
            if tree.get("kind") != "checkpoint":
                raise InputError(f"{path} is not a checkpoint; choose another path for it")
            if "snapshots" not in tree:
                raise InputError(
                    f"{path} is a checkpoint of an earlier release; finish the run with that"
                    " release, or delete the file to start afresh"
                )
            self.seed, self._digest = tree["seed"], tree["digest"]
            self._snapshots, self._starts = tree["snapshots"], list(tree.get("starts", []))

    def claim(self, digest: str) -> None:
        """Tie the file to the data and settings with this `fingerprint`, or refuse them."""
        if self._digest not in (None, digest):
            self.refuse()
        self._digest = digest

    def refuse(self, difference: str = "") -> NoReturn:
        raise InputError(
            f"{self._path} is the checkpoint of a fit with other data or settings{difference};"
            " repeat those to resume, or delete it to start afresh"
        )

    @contextlib.contextmanager
    def starting_from(self, network: Network, random_state: Seed) -> Iterator[None]:
        """Tie the file to the two arguments that a run changes, or refuse them.

        They must be as the run first found them, or as a call left them. So a script can be run
        again, and after Ctrl-C a call can be repeated on the very same objects.
        """
        start = _start(network, random_state)
        if not self._snapshots:
            self._starts = [start]
        if start not in self._starts:
            self.refuse(" (its starting weights or its `random_state`)")
        try:
            yield
        finally:
            if self._snapshots and (left := _start(network, random_state)) not in self._starts:
                self._starts.append(left)
                self._write()

    def load(self, key: str) -> Tree | None:
        return self._snapshots.get(key)

    def save(self, key: str, snapshot: Callable[[], Tree], *, now: bool = False) -> bool:
        """Write a snapshot `now`, or if a write is due; say whether it was written."""
        started = time.perf_counter()
        if not now and started < self._due:
            return False
        with self._lock:
            # A snapshot supersedes those of its parts, whose keys go on from its own.
            others = {k: v for k, v in self._snapshots.items() if not k.startswith(f"{key}:")}
            self._snapshots = others | {key: snapshot()}
            self._write()
            self._due = started + (time.perf_counter() - started) / _SHARE_OF_TIME
        return True

    def _write(self) -> None:
        header = {"kind": "checkpoint", "seed": self.seed, "digest": self._digest}
        write_tree(self._path, header | {"starts": self._starts, "snapshots": self._snapshots})


class CheckpointEntry(NamedTuple):
    """One run's place in a checkpoint that has already been claimed."""

    file: Checkpoint
    key: str


def fingerprint(
    settings: object,
    network: Network,
    training: Dataset | Shards,
    validation: Dataset | None,
    loss: AnyLoss,
    score: Callable[[Network], float] | None,
) -> str:
    """A digest of all that decides a run, apart from its starting weights.

    The user's functions are known by what they return on fixed inputs. Their text would miss the
    variables that they read, and their addresses change with every process.
    """
    shards = training if isinstance(training, Shards) else Shards([0], lambda _: training)
    probe, rng = network.copy(), np.random.default_rng(0)
    probe.values = np.ones(len(probe.values))
    probe.parameters = rng.normal(0, _PROBE_SPREAD, len(probe.parameters))
    digests = [_digest([settings, probe.to_tree(), validation, score and score(probe)])]
    for index in range(len(shards.sizes)):
        digests.append(_digest(dataset := as_dataset(network, shards.load(index))))
        if index == 0:
            digests.append(_digest(_probed_losses(loss, probe, dataset, rng)))
    return _digest(digests)


def _start(network: Network, random_state: Seed) -> str:
    """A digest of both as they are now. What was given no seed matches anything else that was."""
    seed: object = random_state
    if isinstance(random_state, np.random.Generator):
        seed = random_state.bit_generator.state
    elif isinstance(random_state, np.random.RandomState):
        seed = random_state.get_state(legacy=False)
    return _digest([None if network.has_unseeded_start() else network.values, seed])


def _probed_losses(
    loss: AnyLoss, network: Network, dataset: Dataset, rng: np.random.Generator
) -> Array:
    count = max(1, min(_PROBED_ROWS, _PROBED_OUTPUTS // network.n_outputs))
    chosen = np.resize(spread_sample(dataset.rows, count).indices(), count)
    sizes = 10 ** rng.uniform(-_PROBED_DECADES, _PROBED_DECADES, (count, 1))
    logits = (sizes * rng.normal(size=(count, network.n_outputs))).astype(network.dtype)
    with np.errstate(all="ignore"):
        objective = objective_for(loss, network, dataset.rows, network.dtype)
        targets = objective.targets(dataset.rows, dataset.y, None)
        return objective.row_losses(logits, targets.take(chosen))


def _digest(tree: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(tree):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(part: object) -> Iterator[bytes | memoryview]:
    """The bytes of a tree of arrays and of values that have a lasting `repr`."""
    if isinstance(part, np.ndarray):
        yield f"{part.dtype}{part.shape}".encode()
        step = max(1, _HASHED_AT_ONCE * len(part) // max(1, part.size))
        for start in range(0, len(part) if part.size else 0, step):
            yield np.ascontiguousarray(part[start : start + step]).data
    elif isinstance(part, Mapping | list | tuple):
        yield f"{len(part)} parts".encode()
        for item in part.items() if isinstance(part, Mapping) else part:
            yield from _pieces(item)
    elif isinstance(part, Real) and part == float(part):  # 1, 1.0 and NumPy's 1 are one setting.
        yield f"{float(part)},".encode()
    else:
        yield f"{part!r},".encode()
