"""A network: a list of layers, and their values."""

import itertools
import math
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from downslope._checks import Array, InputError, is_traced, whole_number
from downslope.descent.rules.optimizer import StepFormula
from downslope.engine.layer import Layer, checked_layers, walk
from downslope.inference.links import linked
from downslope.inference.parts import NetworkParts
from downslope.layers import Activation, Dense
from downslope.layers.parts.initialization import Init
from downslope.network import structure
from downslope.network.forward import ForwardNetwork
from downslope.network.objective import DEFAULT_LOSS
from downslope.network.rows import Features, Rows, is_one_row
from downslope.network.stepper import AnyLoss, Stepper, objective_for
from downslope.network.structure import Structure
from downslope.storage import from_tree, to_tree

if TYPE_CHECKING:
    from downslope.derivatives import GradientCheck

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

_GRADIENT_ROWS = 1024  # in one block
_GRADIENT_UNITS = 1 << 25  # in one block, which then has fewer rows
# To see what rounding does to a float32 gradient, the check takes it again at points close by.
_NUDGE = 2e-6  # about 30 roundings: enough to cross any kink that rounding could
_NUDGED_PAIRS = 3  # each goes both ways
_NUDGE_MARGIN = 4  # times the largest change that they make in an array
_LONG_SUMS = 3e-4  # of an array's largest entry: their rounding is the same at all those points
_NEGLIGIBLE = 1e-6  # of the whole gradient's largest entry, as is the slope of a saturated unit


def _add_gradient(x: Any, gradient: Any, total: Any, share: Any) -> tuple[Any, ...]:
    return x, total + share * gradient


_GRADIENT = StepFormula("gradient", _add_gradient, ("total",))


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    if not (random_state is None or isinstance(random_state, np.random.Generator)):
        whole_number(random_state, "random_state", 0)
    return np.random.default_rng(random_state)


def _structure(input_shape: int | Sequence[int], layers: Iterable[Layer]) -> Structure:
    sides = input_shape if isinstance(input_shape, Iterable) else [input_shape]
    shape = tuple(whole_number(side, "each size in the input's shape") for side in sides)
    if not shape or (len(shape) > 1 and math.prod(shape) > structure.MAX_ELEMENTS):
        raise InputError(f"the input's shape {shape} is empty or past the limit for an image")
    listed = checked_layers(layers)
    structure.check_size(listed)
    return structure.structure_of(shape, listed)


class Network(ForwardNetwork):
    """`Dense` layers of the given `sizes`, after the inputs; see `from_layers` for any other list.

    `activation` follows every layer but the last. `init` is "auto", "he", "xavier" or a standard
    deviation. `output` is None for plain logits, "softmax" or "sigmoid". `features` scales and
    embeds the inputs as they are read.

    >>> network = Network([4, 8, 3], random_state=0)
    >>> network(np.zeros((5, 4))).shape
    (5, 3)
    """

    _own_seed: int | None = None  # what drew the starting weights, if no `random_state` was given

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "relu",
        *,
        init: Init = "auto",
        output: str | None = None,
        dtype: DTypeLike = np.float32,
        features: Features | None = None,
        random_state: Seed = None,
    ) -> None:
        sizes = list(sizes)
        if len(sizes) < 2:
            raise InputError(
                "a network needs at least 2 sizes, from its inputs to its outputs, such as"
                f" [784, 50, 10]; got {len(sizes)}"
            )
        between = Activation(activation)
        layers = [layer for units in sizes[1:] for layer in (Dense(units, init), between)][:-1]
        super().__init__(_structure(sizes[0], layers), output, dtype, features)
        self._initialize(random_state)

    @classmethod
    def from_layers(
        cls,
        input_shape: int | Sequence[int],
        layers: Iterable[Layer],
        *,
        output: str | None = None,
        dtype: DTypeLike = np.float32,
        features: Features | None = None,
        random_state: Seed = None,
    ) -> Self:
        """A network of any `downslope.layers`. An image's shape is (height, width, channels).

        >>> from downslope import layers as L
        >>> print(Network.from_layers((8, 8, 1), [L.Conv(4, 3), L.MaxPool(2), L.Dense(10)]))
        Layer       Output     Parameters
        Input       8 × 8 × 1
        Conv(4, 3)  6 × 6 × 4          40
        MaxPool(2)  3 × 3 × 4
        Dense(10)   10                370
        Total                         410
        """
        network = cls._blank(_structure(input_shape, layers), output, dtype, features)
        network._initialize(random_state)
        return network

    def _initialize(self, random_state: Seed) -> None:
        if random_state is None:
            random_state = self._own_seed = secrets.randbits(128)
        self.structure.initialize(self.values, generator(random_state))

    def has_unseeded_start(self) -> bool:
        """Whether the weights are still those that were drawn with no `random_state`."""
        if self._own_seed is None:
            return False
        drawn = np.zeros_like(self._values)
        self.structure.initialize(drawn, generator(self._own_seed))
        return np.array_equal(drawn, self._values)

    @classmethod
    def _blank(
        cls, structure: Structure, output: str | None, dtype: DTypeLike, features: Features | None
    ) -> Self:
        network = cls.__new__(cls)
        ForwardNetwork.__init__(network, structure, output, dtype, features)
        return network

    @property
    def sizes(self) -> tuple[int, ...]:
        """The inputs, and the units or filters of each layer that has `weights`."""
        return math.prod(self.input_shape), *(weights.shape[-1] for weights in self.weights)

    @property
    def activation(self) -> str | None:
        """The name of the first activation, if there is one."""
        layers = (node.layer for node in walk(self.structure.nodes))
        return next((layer.name for layer in layers if isinstance(layer, Activation)), None)

    def summary(self) -> str:
        """A table of the layers, their shapes and their parameters. `print(network)` shows it."""
        return self.structure.summary()

    __str__ = summary

    def __repr__(self) -> str:
        output = f", output={self.output!r}" if self.output else ""
        layers = ", ".join(structure.title(layer, whole=True) for layer in self.layers)
        return f"Network.from_layers({self.input_shape}, [{layers}]{output}, dtype='{self.dtype}')"

    def __call__(self, X: object, *, threads: int | None = None) -> Array:
        """The outputs for each row of `X`, or for the single row or image that `X` is."""
        if is_traced(X):
            return self._traced(X, self(X.plain, threads=threads))
        outputs = self.logits(self.rows(X), threads)
        if self.output:
            outputs = linked(self.output, outputs)
        return outputs[0] if len(outputs) == 1 and is_one_row(X, self.input_shape) else outputs

    def _traced(self, X: Any, outputs: Array) -> Array:
        """The engine's `outputs`, with the slopes of the same layers in NumPy."""
        x = X.reshape(-1, self.rows(X.plain).numbers.shape[1])
        x = self.predict_inputs(self.features.apply(x, x.dtype) if self.features else x)
        traced: Any = (linked(self.output, x) if self.output else x).reshape(outputs.shape)
        return cast(Array, traced.through(lambda _: (outputs, lambda g: g)))

    def value_and_grad(
        self,
        X: object,
        y: ArrayLike,
        *,
        loss: AnyLoss = DEFAULT_LOSS,
        sample_weight: ArrayLike | None = None,
        gradient: str = "backprop",
    ) -> tuple[float, Array]:
        """The mean loss over the rows, and its gradient in the order of `parameters`.

        There is no dropout or augmentation. For `BatchNorm`, the rows are one batch.
        """
        rows = self.rows(X)
        units = self.architecture(rows.numbers.dtype, rows, self.dtype).units
        size = min(rows.used, _GRADIENT_ROWS, 1 + _GRADIENT_UNITS // units)
        size = rows.used if self.structure.row_mixer else size
        stepper = Stepper(self, rows, loss, size, _GRADIENT, gradient)
        stepper.use(rows, stepper.objective.targets(rows, y, sample_weight))
        stepper.load()
        value, losses, failed = 0.0, np.zeros(1), False
        for start in range(0, rows.used, size):
            block = rows.indices(start, start + size)
            share = len(block) / rows.used
            failed |= stepper.run(block, np.array([[share]]), losses)[1]
            value += losses[0] * share
        return float(value), stepper.rule_state["total"] * (np.nan if failed else 1)

    def check_gradient(
        self,
        X: object,
        y: ArrayLike,
        *,
        loss: AnyLoss = DEFAULT_LOSS,
        sample_weight: ArrayLike | None = None,
    ) -> "GradientCheck":
        """Hold backpropagation, in the network's own precision, against differences of the loss.

        Differences need float64, so they are taken on a copy. An entry of a float32 gradient that
        is within rounding of the copy's is judged by the copy's, which has more digits.
        """
        from downslope.derivatives import check_gradient

        probe = self.copy(np.float64)
        rows = probe.rows(X)
        objective = objective_for(loss, probe, rows, probe.dtype)
        targets = objective.targets(rows, y, sample_weight)
        slots = {name: slot for name, slot in self.structure.slots.items() if slot.is_learned}

        def named(flat: Array) -> dict[str, Array]:
            return {name: slot.view(flat) for name, slot in slots.items()}

        def at(arrays: Mapping[str, Array]) -> "Network":
            for name, view in named(probe.parameters).items():
                view[:] = arrays[name]
            return probe

        def both(network: Network, rows: Rows) -> tuple[float, Array]:
            return network.value_and_grad(rows, y, loss=loss, sample_weight=sample_weight)

        def value(arrays: Mapping[str, Array]) -> float:
            if self.structure.row_mixer:  # Prediction would use the running statistics.
                return both(at(arrays), rows)[0]
            return at(arrays).mean_loss(rows, objective, targets, None)

        gradient = both(probe, rows)[1]
        if self.dtype != probe.dtype:
            own = both(self, rows)[1]
            rounding = self._rounding(own, rows, lambda *point: both(*point)[1])
            gradient = np.where(abs(own - gradient) <= rounding, gradient, own)
        return check_gradient(value, lambda _: named(gradient), named(probe.parameters.copy()))

    def _rounding(
        self, gradient: Array, rows: Rows, gradient_at: Callable[["Network", Rows], Array]
    ) -> Array:
        """How far rounding alone could have moved each entry of this network's `gradient`."""
        nudged, changes = self.copy(), np.zeros(len(gradient))
        for seed, nudge in itertools.product(range(_NUDGED_PAIRS), (_NUDGE, -_NUDGE)):
            rng = np.random.default_rng(seed)
            nudged.parameters, numbers = (
                array * (1 + nudge * rng.standard_normal(array.shape, np.float32))
                for array in (self.parameters, rows.numbers)
            )
            moved = gradient_at(nudged, rows._replace(numbers=numbers))
            changes = np.maximum(changes, abs(moved - gradient))
        rounding = _NUDGE_MARGIN * changes + _LONG_SUMS * abs(gradient)
        for slot in self.structure.slots.values():
            if slot.is_learned:
                slot.view(rounding)[:] = slot.view(rounding).max()
        return np.asarray(rounding + _NEGLIGIBLE * abs(gradient).max())

    def copy(self, dtype: DTypeLike | None = None) -> Self:
        """An independent network with the same values, in another precision if asked."""
        twin = self._blank(self.structure, self.output, dtype or self.dtype, self.features)
        twin.values[:], twin._own_seed = self._values, self._own_seed
        return twin

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network to one file, atomically. `downslope.load` reads it back."""
        from downslope.storage import write_tree

        structure.require_known_kinds(self.layers)
        write_tree(path, {"kind": "network", "network": self.to_tree()})

    @property
    def parts(self) -> NetworkParts:
        """The layers and a read-only view of their values, for code that lies below `network`."""
        values = np.broadcast_to(self._values, self._values.shape)
        return NetworkParts(self.structure.nodes, values, self.features)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX file that does in float32 what calling the network does."""
        from downslope.export.networks import export_network  # It needs the package onnx.

        export_network(self.parts, self.output, path)

    def to_tree(self) -> dict[str, Any]:
        """As docs/model-files.md describes it."""
        return {
            "input_shape": self.input_shape,
            "layers": [structure.layer_to_tree(layer) for layer in self.layers],
            "output": self.output,
            "values": self._values,
            "features": to_tree(self.features),
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Self:
        layers = [structure.layer_from_tree(layer) for layer in tree["layers"]]
        features = tree["features"] and from_tree(Features, tree["features"])
        network = cls._rebuilt(
            tree["input_shape"], layers, tree["output"], tree["values"], features
        )
        network._is_from_a_file = network.is_as_loaded = True
        return network

    @classmethod
    def _rebuilt(
        cls,
        input_shape: Sequence[int],
        layers: Sequence[Layer],
        output: str | None,
        values: Array,
        features: Features | None,
    ) -> Self:
        network = cls._blank(_structure(input_shape, layers), output, values.dtype, features)
        network.values = values
        return network

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuilt, (
            self.input_shape,
            self.layers,
            self.output,
            self._values,
            self.features,
        )
