"""The forward pass alone, over any number of rows, in blocks that stay in the cache."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from downslope._checks import Array
from downslope._compiled.threads import map_in_threads, thread_count
from downslope.engine.program import Program
from downslope.engine.programs import Architecture, predicting_program
from downslope.engine.session import Session

_MOST_BLOCK_ROWS = 96  # a multiple of every tile's height
_BLOCK_UNITS = 1 << 20  # in all layers; few of them are alive at once
_PACK_FROM_WORK = 192  # uses of each weight; fewer do not repay copying them into panels
_THREADED_WORK = 2e7  # multiplications
_CALL_WORK = 2e9  # a few hundredths of a second, so that Ctrl-C is answered soon
_FIRST_ROWS = np.arange(_PACK_FROM_WORK)


class Predictor:
    """Gives the outputs of the last layer or of `every_layer`, each as rows × elements."""

    def __init__(self, architecture: Architecture, every_layer: bool) -> None:
        self._architecture, self._every_layer = architecture, every_layer
        nodes = architecture.nodes if every_layer else architecture.nodes[-1:]
        self._widths = {str(i): math.prod(node.output_shape) for i, node in enumerate(nodes)}
        self._weights, self._row_work = architecture.weights_and_work(0)
        self._block_rows = min(_MOST_BLOCK_ROWS, 1 + _BLOCK_UNITS // architecture.units)
        self._idle: list[Session] = []  # for a few rows; threads may take one each

    def __call__(
        self,
        values: Array,
        given: Mapping[str, Array],
        subset: Array,
        count: int,
        threads: int | None,
    ) -> list[Array] | None:
        """For `count` rows: those in `subset`, or else the first. None if one is not finite.

        `values` must have room after them for a vector to reach into.
        """
        outputs = {name: np.empty((count, n), values.dtype) for name, n in self._widths.items()}
        work = count * self._row_work
        if count <= len(_FIRST_ROWS) and work < _THREADED_WORK:
            try:
                session = self._idle.pop()
            except IndexError:
                session = Session(self._program(False))
            session.give({**given, "order": subset if len(subset) else _FIRST_ROWS, **outputs})
            session.borrow_weights(values)
            halt = session.run(count)[1]
            session.forget()
            self._idle.append(session)
            return None if halt else [*outputs.values()]

        is_packed = (
            work > _PACK_FROM_WORK * self._weights and self._architecture.sparse_width < count
        )
        program = self._program(is_packed)
        if is_packed:
            packer = Session(program)
            packer.pack(values)
            values = packer.weights
        threads = thread_count(threads) if work > _THREADED_WORK else 1
        step = -(-count // (threads * (1 + int(work / _CALL_WORK))))

        def run_part(first: int) -> int:
            session, stop = Session(program), min(first + step, count)
            order = subset[first:stop] if len(subset) else np.arange(first, stop)
            own = {name: y[first:stop] for name, y in outputs.items()}
            session.give({**given, "order": order, **own})
            session.borrow_weights(values)
            return session.run(stop - first)[1]

        halts = map_in_threads(run_part, range(0, count, step), threads)
        return None if any(halts) else [*outputs.values()]

    def _program(self, is_packed: bool) -> Program:
        return predicting_program(
            self._architecture, self._block_rows, is_packed, self._every_layer
        )


predictor_of = functools.lru_cache(64)(Predictor)
