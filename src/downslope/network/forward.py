"""The part of a network that training stands on: its arrays, and its forward pass."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from downslope._checks import Array, one_of
from downslope._compiled.alignment import aligned_zeros
from downslope._compiled.deferred import is_numba_loaded
from downslope.engine.buffers import Shape
from downslope.engine.inference import predictor_of
from downslope.engine.layer import Layer, predict_layers
from downslope.engine.programs import Architecture
from downslope.network.objective import LINKS, LogitLoss, Targets
from downslope.network.rows import (
    ALL_ROWS,
    Features,
    Rows,
    as_rows,
    dense_inputs,
    given_arrays,
    refuse_values,
)
from downslope.network.structure import Structure, architecture_of
from downslope.network.views import ViewDict, ViewList, assign

_BLOCK_OUTPUTS = 1 << 22  # held at once while a loss is averaged
# Up to these sizes NumPy takes some hundredths of a second, and loading the engine some tenths.
_NUMPY_UNITS, _NUMPY_WORK = 4e6, 1e9
_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


class ForwardNetwork:
    """Its values start as zeros."""

    # Such a network may only ever predict, so it does not load the engine for a few rows.
    _is_from_a_file = False
    is_as_loaded = False  # True from loading until a view that can be written to is given out.

    def __init__(
        self, structure: Structure, output: str | None, dtype: DTypeLike, features: Features | None
    ) -> None:
        one_of(output, "output", (None, *LINKS))
        if np.dtype(dtype) not in _DTYPES:
            one_of(str(np.dtype(dtype)), "dtype", ("float32", "float64"))
        self.structure, self.output, self.features = structure, output, features
        self._values = aligned_zeros(structure.value_count, np.dtype(dtype))

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(node.layer for node in self.structure.nodes)

    @property
    def input_shape(self) -> Shape:
        return self.structure.input_shape

    @property
    def n_outputs(self) -> int:
        return math.prod(self.structure.nodes[-1].output_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    @property
    def parameters(self) -> Array:
        """One flat array: each layer's arrays in turn, such as its weights and then its biases."""
        return self.values[: self.structure.parameter_count]

    @parameters.setter
    def parameters(self, values: ArrayLike) -> None:
        assign(("parameters", self.parameters, values))

    @property
    def values(self) -> Array:
        """`parameters`, followed by the running statistics of layers such as `BatchNorm`."""
        self.is_as_loaded = False
        return self._values

    @values.setter
    def values(self, values: ArrayLike) -> None:
        assign(("values", self.values, values))

    @property
    def arrays(self) -> dict[str, Array]:
        """Views of all the `values`, under names such as "weights[0]" and "scales[1]"."""
        slots = self.structure.slots
        return ViewDict({name: slot.view(self.values) for name, slot in slots.items()})

    @arrays.setter
    def arrays(self, arrays: Mapping[str, Array]) -> None:
        self.arrays.update(arrays)

    @property
    def weights(self) -> list[Array]:
        """Those of each `Dense` and `Conv` layer, ending in inputs × outputs, as views."""
        return self._called("weights")

    @weights.setter
    def weights(self, arrays: Iterable[Array]) -> None:
        self.weights[:] = arrays

    @property
    def biases(self) -> list[Array]:
        """Those of each `Dense` and `Conv` layer, as views."""
        return self._called("biases")

    @biases.setter
    def biases(self, arrays: Iterable[Array]) -> None:
        self.biases[:] = arrays

    def _called(self, name: str) -> ViewList:
        return ViewList(name, (slot.view(self.values) for slot in self.structure.called(name)))

    def rows(self, X: object, name: str = "X") -> Rows:
        """`X`, checked against this network's inputs."""
        return as_rows(X, self.structure.input_shape, self.features, name)

    def architecture(
        self, stored: np.dtype[Any], rows: Rows, dtype: np.dtype[Any], dropout: float = 0.0
    ) -> Architecture:
        has_features = self.features is not None
        return architecture_of(
            self.structure, dtype, stored, has_features, rows.sparse_width, dropout
        )

    def _outputs(
        self, rows: Rows, threads: int | None, name: str, every_layer: bool
    ) -> list[Array]:
        dtype = self._values.dtype
        given = given_arrays(rows, self.features, dtype)
        predictor = predictor_of(
            self.architecture(given["numbers"].dtype, rows, dtype), every_layer
        )
        subset = rows.indices() if len(rows.subset) else ALL_ROWS
        outputs = predictor(self._values, given, subset, rows.used, threads)
        if outputs is None:
            refuse_values(rows, self.features, dtype, name)
        return outputs

    def _is_quick_in_numpy(self, rows: Rows) -> bool:
        dense = architecture_of(self.structure, self.dtype, self.dtype, False, 0)
        few = rows.used * dense.units <= _NUMPY_UNITS and rows.used * dense.row_work <= _NUMPY_WORK
        return few and self.structure.can_predict

    def predict_inputs(self, inputs: Array) -> Array:
        """The logits in plain NumPy, for a matrix of inputs that has been through `features`."""
        x = inputs.reshape(-1, *self.input_shape)
        return predict_layers(self.structure.nodes, self._values, x).reshape(-1, self.n_outputs)

    def logits(self, rows: Rows, threads: int | None = None, name: str = "X") -> Array:
        """The last layer's outputs, before any softmax or sigmoid, for checked `rows`."""
        if self._is_from_a_file and not is_numba_loaded() and self._is_quick_in_numpy(rows):
            with np.errstate(all="ignore"):
                return self.predict_inputs(dense_inputs(rows, self.features, self.dtype, name))
        return self._outputs(rows, threads, name, False)[0]

    def activations(self, X: object) -> list[Array]:
        """The output of each of `layers`, shaped rows × that layer's shape, as in prediction."""
        outputs = self._outputs(self.rows(X), None, "X", True)
        shapes = (node.output_shape for node in self.structure.nodes)
        return [y.reshape(-1, *shape) for y, shape in zip(outputs, shapes, strict=True)]

    def mean_loss(
        self,
        rows: Rows,
        objective: LogitLoss,
        targets: Targets,
        threads: int | None,
        name: str = "X",
    ) -> float:
        """The mean loss of checked `rows`, a block at a time."""
        total, step = 0.0, max(1, _BLOCK_OUTPUTS // self.n_outputs)
        for start in range(0, rows.used, step):
            block = rows.indices(start, start + step)
            logits = self.logits(rows._replace(subset=block), threads, name)
            with np.errstate(all="ignore"):
                total += objective.weighted_losses(logits, targets.take(block)).sum(dtype=float)
        return float(total) / rows.used
