"""How one network is built and trained, and the plan for a model's networks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from downslope._checks import Array
from downslope.descent.rules import SGD, AdaGrad, Adam, Muon, Optimizer, RMSprop
from downslope.descent.schedules import LearningRate, OneCycle
from downslope.network import Network

SOLVERS = ("adam", "sgd", "muon", "rmsprop", "adagrad")
ROWS_TO_CALIBRATE = 200  # Fewer hold out too few to fit the temperature that undoes any smoothing.

# `partial_fit` knows no last step to decay towards. Its rate is about the mean of a cycle's second
# half, which is the peak over this.
_STEADY_RATE_DIVISOR = 3
# Adam divides by the size of recent gradients. If each call brings one row or one class, a short
# memory would divide the rows' sample weights out again.
_INCREMENTAL_BETA_2 = 0.999
_INCREMENTAL_DECAY = 0.02  # That of `fit` is sized for its few, large steps.
_LONGER = 1.5  # times the epochs, in a loosened run; tuned on the table benchmark
_LESS_DECAY = 4  # divides its total weight decay; tuned likewise


@dataclass(frozen=True)
class Recipe:
    """One network and its training. Most names are those of the estimators' parameters."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str
    embedding_bins: int
    learning_rate_init: float
    batch_size: int
    max_iter: int
    weight_decay: float
    dropout: float
    label_smoothing: float
    weight_averaging: float
    sparsity: float = 0.0
    n_iter_no_change: int | None = None
    solver: str = "adam"
    learning_rate: str = "cycle"
    momentum: float = 0.9
    beta_1: float = 0.9
    beta_2: float = 0.95  # RealMLP's
    periodic_sigma: float = 0.0  # of a `PeriodicEmbedding` of the numbers; 0 for none
    scale_speed: float = 0.0  # of a `Scale` on the inputs; 0 for none
    elementwise_first: bool = False  # whether Muon leaves the first layer to Adam
    ns_steps: int = 5  # Muon's

    def optimizer(self, slowdown: float = 1.0) -> Optimizer:
        peak = self.learning_rate_init / slowdown
        rate: LearningRate = OneCycle(peak) if self.learning_rate == "cycle" else peak
        if self.solver == "sgd":
            return SGD(rate, self.momentum, self.momentum > 0, self.weight_decay)
        if self.solver == "rmsprop":
            return RMSprop(rate, self.beta_2, weight_decay=self.weight_decay)
        if self.solver == "adagrad":
            return AdaGrad(rate, weight_decay=self.weight_decay)
        if self.solver == "muon":
            return Muon(
                rate,
                self.beta_1,
                self.beta_2,
                weight_decay=self.weight_decay,
                ns_steps=self.ns_steps,
            )
        return Adam(rate, self.beta_1, self.beta_2, weight_decay=self.weight_decay)

    def shortened(self) -> "Recipe":
        """For rows that are soon learned: a short, whole cycle beats a long one cut off."""
        return replace(
            self, max_iter=max(1, self.max_iter // 3), weight_decay=2 * self.weight_decay
        )

    def loosened(self) -> "Recipe":
        """For rows on which the average does not overfit: a longer run, regularised less.

        The lasso stays, since it alone keeps useless columns out.
        """
        return replace(
            self,
            max_iter=round(_LONGER * self.max_iter),
            weight_decay=self.weight_decay / (_LONGER * _LESS_DECAY),
            dropout=0.0,
            n_iter_no_change=None,
        )

    def for_increments(self, choices: Mapping[str, Any]) -> "Recipe":
        """One epoch of `partial_fit`. `choices` are the user's own settings."""
        steady = self.learning_rate_init / _STEADY_RATE_DIVISOR
        return replace(
            self,
            max_iter=1,
            solver=choices.get("solver", "adam"),  # Muon would step as far for one row as for many.
            weight_decay=choices.get("weight_decay", min(self.weight_decay, _INCREMENTAL_DECAY)),
            learning_rate="constant",
            learning_rate_init=choices.get("learning_rate_init", steady),
            beta_2=choices.get("beta_2", _INCREMENTAL_BETA_2),
            sparsity=choices.get("sparsity", 0.0),  # Its default suits a table of known size.
            weight_averaging=0.0,
        )


class Plan(NamedTuple):
    recipes: list[Recipe]  # candidates, which the validation rows choose among
    networks: int
    validation_fraction: float


class Defaults(Protocol):
    """All that differs between kinds of data, such as tables and images, once they are encoded."""

    def plan(self, rows: int, choices: Mapping[str, Any]) -> Plan:
        """The defaults for so many rows. Some follow `choices`, the user's own settings."""

    def network(self, recipe: Recipe, biases: Array, output: str | None, seed: int) -> Network:
        """An untrained network whose logits are `biases`."""
