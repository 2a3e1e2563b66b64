"""A fully connected network."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from downslope._checks import Array, one_of, real_array, whole_number
from downslope.losses import softmax_cross_entropy
from downslope.network.engine import layout
from downslope.network.engine.activations import ACTIVATIONS
from downslope.network.engine.inference import activated, infer
from downslope.network.engine.layout import Architecture
from downslope.network.objective import LINKS, Objective, Targets
from downslope.network.rows import ALL_ROWS, Features, Rows, as_rows, refuse_values, source_of
from downslope.network.stepper import AnyLoss, Stepper, objective_for

if TYPE_CHECKING:
    from downslope.derivatives import GradientCheck

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

MAX_PARAMETERS = 500_000_000
MAX_LAYERS = 1000
_GRADIENT_ROWS = 1024
_BLOCK_OUTPUTS = 1 << 22

# The variance of a hidden layer's weights, times its inputs, that keeps signals at one size: 2
# where half of the units are off (He), 1 where the activation has slope 1 around zero (LeCun).
# The sigmoid's slope of ¼ would ask for 16, but its mean of ½ then saturates the next layer.
_GAIN = {"relu": 2, "silu": 2, "gelu": 2, "mish": 2, "sigmoid": 4}


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    if not (random_state is None or isinstance(random_state, np.random.Generator)):
        whole_number(random_state, "random_state", 0)
    return np.random.default_rng(random_state)


class Network:
    """Layers of the given `sizes`, from the inputs to the outputs.

    `activation` follows every layer but the last. `output` is None for plain logits, "softmax" or
    "sigmoid". `features` scales and embeds the inputs as they are read.

    >>> network = Network([4, 8, 3], random_state=0)
    >>> network(np.zeros((5, 4))).shape
    (5, 3)
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "relu",
        *,
        output: str | None = None,
        dtype: DTypeLike = np.float32,
        features: Features | None = None,
        random_state: Seed = None,
    ) -> None:
        self._allocate(sizes, activation, output, dtype, features)
        rng = generator(random_state)
        for index, weights in enumerate(self.weights, 2):
            gain = _GAIN.get(activation, 1) if index < len(self._sizes) else 1
            rng.random(out=weights, dtype=self.dtype)
            weights -= 0.5
            weights *= (12 * gain / len(weights)) ** 0.5

    def _allocate(
        self,
        sizes: Sequence[int],
        activation: str,
        output: str | None,
        dtype: DTypeLike,
        features: Features | None,
    ) -> None:
        self._sizes = tuple(whole_number(size, "each layer's size") for size in sizes)
        if not 2 <= len(self._sizes) <= MAX_LAYERS:
            raise ValueError(
                f"a network needs from 2 to {MAX_LAYERS} sizes, from its inputs to its outputs,"
                f" such as [784, 50, 10]; got {len(self._sizes)}"
            )
        count = sum((a + 1) * b for a, b in itertools.pairwise(self._sizes))
        if count > MAX_PARAMETERS:
            raise ValueError(
                f"the network would have {count:,} parameters; the limit is {MAX_PARAMETERS:,}"
            )
        one_of(activation, "activation", ACTIVATIONS)
        one_of(output, "output", (None, *LINKS))
        one_of(str(np.dtype(dtype)), "dtype", ("float32", "float64"))
        self.activation, self.output, self.features = activation, output, features
        self._memory = layout.zeros(count, np.dtype(dtype))
        self._parameters = self._memory[:count]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._sizes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._memory.dtype

    @property
    def parameters(self) -> Array:
        """One flat array: each layer's weights, row by row, and then its biases."""
        return self._parameters

    @parameters.setter
    def parameters(self, values: ArrayLike) -> None:
        given = real_array(values, "parameters")
        if given.shape != self._parameters.shape:
            raise ValueError(
                f"parameters must have shape {self._parameters.shape}, not {given.shape}"
            )
        self._parameters[:] = given

    @property
    def values(self) -> Array:
        """`parameters`, followed by the running statistics of layers such as `BatchNorm`."""
        return self._parameters

    @values.setter
    def values(self, values: ArrayLike) -> None:
        self.parameters = values

    @property
    def n_outputs(self) -> int:
        return self._sizes[-1]

    def activations(self, X: object) -> list[Array]:
        """Each layer's output, for the rows of `X`."""
        rows, outputs = self.rows(X), []
        for end in range(2, len(self._sizes) + 1):
            front = Network(
                self._sizes[:end], self.activation, dtype=self.dtype, features=self.features
            )
            front.parameters = self.parameters[: len(front.parameters)]
            z = front.logits(rows)
            outputs += [z, activated(self.activation, z)]
        return outputs[:-1]

    def to_tree(self) -> dict[str, Any]:
        return self.__getstate__()

    @property
    def weights(self) -> list[Array]:
        """Each layer's weights, shaped inputs × outputs, as views of `parameters`."""
        return [weights for weights, _ in layout.split_layers(self._parameters, self._sizes)]

    @property
    def biases(self) -> list[Array]:
        """Each layer's biases, as views of `parameters`."""
        return [biases for _, biases in layout.split_layers(self._parameters, self._sizes)]

    def __repr__(self) -> str:
        output = f", output={self.output!r}" if self.output else ""
        return f"Network({list(self._sizes)}, {self.activation!r}{output}, dtype='{self.dtype}')"

    def __call__(self, X: object, *, threads: int | None = None) -> Array:
        """The outputs for each row of `X`, or for the single row that a flat `X` is."""
        outputs = self.logits(self.rows(X), threads)
        if self.output:
            outputs = LINKS[self.output](outputs)
        is_one_row = len(outputs) == 1 and not isinstance(X, Rows) and np.ndim(X) == 1  # type: ignore[arg-type]
        return outputs[0] if is_one_row else outputs

    def rows(self, X: object, name: str = "X") -> Rows:
        """`X`, checked against this network's inputs."""
        return as_rows(X, self._sizes[0], self.features, name)

    def logits(self, rows: Rows, threads: int | None = None, name: str = "X") -> Array:
        """The last layer's outputs, before any softmax or sigmoid, for checked `rows`."""
        dtype = self._memory.dtype
        logits, finite = infer(
            Architecture(self._sizes, self.activation, dtype, rows.sparse_width),
            self._memory,
            source_of(rows, self.features, dtype),
            rows.indices() if len(rows.subset) else ALL_ROWS,
            rows.used,
            threads,
        )
        if not finite:
            refuse_values(rows, self.features, dtype, name)
        return logits

    def mean_loss(
        self,
        rows: Rows,
        objective: Objective,
        targets: Targets,
        threads: int | None,
        name: str = "X",
    ) -> float:
        """The mean loss of checked `rows`, a block at a time."""
        total, step = 0.0, max(1, _BLOCK_OUTPUTS // self._sizes[-1])
        for start in range(0, rows.used, step):
            block = rows.indices(start, start + step)
            logits = self.logits(rows._replace(subset=block), threads, name)
            with np.errstate(all="ignore"):
                total += objective.weighted_losses(logits, targets.take(block)).sum(dtype=float)
        return float(total) / rows.used

    def value_and_grad(
        self,
        X: object,
        y: ArrayLike,
        *,
        loss: AnyLoss = softmax_cross_entropy,
        sample_weight: ArrayLike | None = None,
        gradient: str = "backprop",
    ) -> tuple[float, Array]:
        """The mean loss over the rows, and its gradient in the order of `parameters`."""
        rows = self.rows(X)
        size = min(rows.used, _GRADIENT_ROWS)
        stepper = Stepper(self, rows, loss, size, None, gradient)
        stepper.use(rows, stepper.objective.targets(rows, y, sample_weight))
        stepper.load()
        value, total = 0.0, np.zeros(len(self._parameters))
        losses, part = np.zeros(1), np.empty(len(total), stepper.dtype)
        packed = stepper.session.updater.gradients
        for start in range(0, rows.used, size):
            block = rows.indices(start, start + size)
            packed[:] = 0
            _, failed = stepper.run(block, np.zeros((1, 2)), losses)
            stepper.session.unpack(packed, part)
            value += losses[0] * len(block) / rows.used
            total += np.nan if failed else part * (len(block) / rows.used)
        return float(value), total.astype(stepper.dtype)

    def check_gradient(
        self,
        X: object,
        y: ArrayLike,
        *,
        loss: AnyLoss = softmax_cross_entropy,
        sample_weight: ArrayLike | None = None,
    ) -> "GradientCheck":
        """Hold backpropagation against differences of the loss, on a float64 copy."""
        from downslope.derivatives import check_gradient

        probe = self.copy(np.float64)
        rows = probe.rows(X)
        objective = objective_for(loss, probe, rows, probe.dtype)
        targets = objective.targets(rows, y, sample_weight)

        def named(flat: Array) -> dict[str, Array]:
            return {
                f"{kind}[{index}]": array
                for index, layer in enumerate(layout.split_layers(flat, self._sizes))
                for kind, array in zip(("weights", "biases"), layer, strict=True)
            }

        def at(arrays: Mapping[str, Array]) -> "Network":
            for name, view in named(probe.parameters).items():
                view[:] = arrays[name]
            return probe

        return check_gradient(
            lambda arrays: at(arrays).mean_loss(rows, objective, targets, None),
            lambda arrays: named(
                at(arrays).value_and_grad(rows, y, loss=loss, sample_weight=sample_weight)[1]
            ),
            named(probe.parameters.copy()),
        )

    def copy(self, dtype: DTypeLike | None = None) -> Self:
        """An independent network with the same parameters, in another precision if asked."""
        parameters = self._parameters.astype(dtype or self.dtype, copy=False)
        twin = self.from_tree(self.__getstate__() | {"parameters": parameters})
        twin.features = self.features
        return twin

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network to one file, atomically. `downslope.load` reads it back."""
        from downslope.storage import write_tree

        write_tree(path, {"kind": "network", "network": self.__getstate__()})

    def __getstate__(self) -> dict[str, Any]:
        features = self.features
        return {
            "sizes": self._sizes,
            "activation": self.activation,
            "output": self.output,
            "parameters": self._parameters,
            "features": features and {f.name: getattr(features, f.name) for f in fields(features)},
        }

    def __setstate__(self, tree: Mapping[str, Any]) -> None:
        features, dtype = (
            tree["features"] and Features(**tree["features"]),
            tree["parameters"].dtype,
        )
        self._allocate(tree["sizes"], tree["activation"], tree["output"], dtype, features)
        self.parameters = tree["parameters"]

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Self:
        network = cls.__new__(cls)
        network.__setstate__(tree)
        return network
