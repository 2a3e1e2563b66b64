"""Train one of a model's networks: validation, the best weights, and recovery from a blow-up."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.schedules import rates_at
from downslope.estimators.recipe import Recipe
from downslope.network.history import History, TrainingState
from downslope.network.network import Network
from downslope.network.rows import Features, Rows
from downslope.network.stepper import AnyLoss, objective_for
from downslope.network.training import Shards, train

_RETRIES = 5
_SLOWDOWN = 4.0


class DivergedError(ValueError):
    """Training blew up. The message has the diagnosis, and `history` the run."""

    def __init__(self, message: str, history: History | None = None) -> None:
        super().__init__(message)
        self.history = history


class Examples(NamedTuple):
    rows: Rows | Shards
    y: Array | None
    weights: Array | None

    def taken(self) -> tuple[Rows, Array, Array | None]:
        """Rows that are in memory, with the targets and weights of just those in use."""
        rows, y, weights = self
        assert isinstance(rows, Rows)
        assert y is not None
        used = rows.subset if len(rows.subset) else slice(None)
        return rows, y[used], None if weights is None else weights[used]


class Lesson(NamedTuple):
    """What a network is trained on, and how it is judged."""

    training: Examples
    validation: Examples | None
    loss: AnyLoss
    score: Callable[[Array], float] | None  # of the validation outputs; higher is better
    keep_best: bool
    may_slow_down: bool
    gradient: str


@dataclass(eq=False)
class Member:
    """A network, which holds its best weights so far, with its recipe and its training record."""

    network: Network
    recipe: Recipe
    seed: int
    fold: int  # which rows it holds out
    history: History | None = None
    slowdown: float = 1.0
    scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    earlier: TrainingState | None = None  # that a warm start carries on from
    # While it trains: the weights that it began with, those in hand, and their running average.
    start: Array | None = None
    current: Array | None = None
    average: Array | None = None

    @property
    def finished(self) -> bool:
        return self.history is not None and self.current is None

    def train(
        self,
        lesson: Lesson,
        threads: int | None,
        after_epoch: Callable[[History], bool | None] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> "Member":
        """Train, or finish training after a checkpoint."""
        while not self.finished:
            start = self.start = (
                self.network.parameters.copy() if self.start is None else self.start
            )
            history = self._attempt(lesson, threads, after_epoch, progress)
            self.history, self.earlier = history, None
            self.start = self.current = self.average = None
            if history.status == "diverged":
                if not lesson.may_slow_down or self.slowdown >= _SLOWDOWN**_RETRIES:
                    raise DivergedError(history.message.partition(" The network keeps")[0], history)
                self.history, self.slowdown = None, self.slowdown * _SLOWDOWN
                self.scores, self.best_epoch = [], 0
                self.network.parameters = start
        return self

    def _attempt(
        self,
        lesson: Lesson,
        threads: int | None,
        after_epoch: Callable[[History], bool | None] | None,
        progress: Callable[[float], None] | None,
    ) -> History:
        recipe, working = self.recipe, self.network.copy()
        if self.current is not None:
            working.parameters = self.current
        judge = Judge(lesson, self.network, threads) if lesson.validation else None

        def callback(history: History) -> bool:
            if recipe.sparsity:
                _shrink_inputs(working, recipe.sparsity * self._rates_in_epoch(history))
            self.history, self.current = history, working.parameters
            candidate = self._averaged(working.parameters, history.epochs)
            if judge:
                loss, score = judge.of_weights(candidate)
                history.validation_loss.append(loss)
                self.scores.append(score)
            if not (judge and lesson.keep_best and self.best_epoch) or score >= self.best_score:
                self.best_epoch, self.network.parameters = history.epochs, candidate
            return bool(after_epoch and after_epoch(history)) or self.out_of_patience

        history = train(
            working,
            lesson.training.rows,
            lesson.training.y,
            sample_weight=lesson.training.weights,
            loss=lesson.loss,
            optimizer=recipe.optimizer(self.slowdown),
            batch_size=recipe.batch_size,
            epochs=recipe.max_iter,
            dropout=recipe.dropout,
            gradient=lesson.gradient,
            callback=callback,
            progress=progress,
            state=self.earlier,
            resume=self.history,
            threads=threads,
            random_state=self.seed,
        )
        if history.status == "interrupted" and not self.best_epoch:
            self.network.parameters = working.parameters
        if history.status == "stopped" and self.out_of_patience:
            history.status = "finished"
        if judge and lesson.keep_best and history.status == "finished":
            # Going back to the best epoch has dealt with any overfitting.
            history.findings = [f for f in history.findings if f.kind != "overfitting"]
            outcome = f"Finished after {history.epochs} epochs; epoch {self.best_epoch} was best."
            history.message = " ".join([outcome, *map(str, history.findings)])
        return history

    @property
    def out_of_patience(self) -> bool:
        patience = self.recipe.n_iter_no_change
        return bool(patience and self.history and self.history.epochs - self.best_epoch >= patience)

    @property
    def best_score(self) -> float:
        return (
            self.scores[self.best_epoch - 1]
            if 0 < self.best_epoch <= len(self.scores)
            else -math.inf
        )

    def _rates_in_epoch(self, history: History) -> float:
        """The sum of the learning rates in the epoch that has just ended."""
        steps, rate = history.steps_per_epoch, self.recipe.optimizer(self.slowdown).learning_rate
        latest = np.arange((history.epochs - 1) * steps, history.epochs * steps)
        return float(rates_at(rate, latest, self.recipe.max_iter * steps).sum())

    def _averaged(self, parameters: Array, epochs: int) -> Array:
        """A running mean over about the last `weight_averaging` share of the epochs so far."""
        if not self.recipe.weight_averaging:
            return parameters
        if self.average is None:
            self.average = parameters.copy()
        self.average += (parameters - self.average) / max(1, self.recipe.weight_averaging * epochs)
        return self.average

    def continued(self) -> "Member":
        """A copy that will train on from these weights and moments."""
        state = self.history and self.history.state
        return Member(
            self.network.copy(),
            self.recipe,
            self.seed,
            self.fold,
            None,
            self.slowdown,
            earlier=state or None,
        )

    def change_recipe(self, recipe: Recipe) -> None:
        for name in ("hidden_layer_sizes", "activation", "embedding_bins"):
            if getattr(recipe, name) != getattr(self.recipe, name):
                raise ValueError(f"{name} cannot change while training on; fit afresh instead")
        if self.earlier and self.earlier.rule != recipe.optimizer().rule:
            self.earlier = None
        if recipe.learning_rate_init != self.recipe.learning_rate_init:
            self.slowdown = 1.0
        self.recipe = recipe

    def settled(self) -> "Member":
        """This member, or if Ctrl-C caught it training in another thread, a finished copy."""
        if self.finished:
            return self
        history = replace(
            self.history or History(0), status="interrupted", message="Interrupted.", _state=None
        )
        return Member(
            self.network.copy(),
            self.recipe,
            self.seed,
            self.fold,
            copy.deepcopy(history),
            self.slowdown,
            self.scores[:],
            self.best_epoch,
        )

    def to_tree(self) -> dict[str, Any]:
        """A snapshot that later training does not change."""
        arrays = {name: getattr(self, name) for name in ("start", "current", "average")}
        return vars(self) | {
            "network": self.network.copy().__getstate__(),
            "recipe": asdict(self.recipe),
            "history": self.history and self.history.__getstate__(),
            "scores": np.array(self.scores),
            "earlier": None,  # Once there is a history, its state is the one to go on from.
            **{name: array if array is None else array.copy() for name, array in arrays.items()},
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Member":
        sizes = tuple(tree["recipe"]["hidden_layer_sizes"])
        rebuilt = {
            "network": Network.from_tree(tree["network"]),
            "recipe": Recipe(**tree["recipe"] | {"hidden_layer_sizes": sizes}),
            "history": tree["history"] and History.from_tree(tree["history"]),
            "scores": tree["scores"].tolist(),
        }
        return cls(**{**tree, **rebuilt})


def _shrink_inputs(network: Network, amount: float) -> None:
    """The group lasso's step: shorten each input's weights, so that useless inputs drop out."""
    weights = network.weights[0]
    sizes = np.sqrt(np.einsum("ij,ij->i", weights, weights) / weights.shape[1])
    weights *= (np.maximum(sizes - amount, 0) / (sizes + 1e-30))[:, None]


class Judge:
    """The loss and the score of some weights on the validation rows."""

    def __init__(self, lesson: Lesson, network: Network, threads: int | None) -> None:
        assert lesson.validation is not None
        rows, y, weights = lesson.validation
        assert isinstance(rows, Rows)
        self.network, self.rows, self.score, self.threads = (
            network.copy(),
            rows,
            lesson.score,
            threads,
        )
        self.objective = objective_for(lesson.loss, network, rows, network.dtype)
        self.targets = self.objective.targets(rows, y, weights).take(rows.indices())

    def of_weights(self, parameters: Array) -> tuple[float, float]:
        self.network.parameters = parameters
        return self.of_outputs(self.network.logits(self.rows, self.threads))

    def of_outputs(self, logits: Array) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            loss = float(self.objective.weighted_losses(logits, self.targets).mean(dtype=float))
        score = self.score(logits) if self.score and math.isfinite(loss) else -loss
        return loss, -math.inf if math.isnan(score) else score


def new_network(
    recipe: Recipe, features: Features, rows: Rows, biases: Array, output: str | None, seed: int
) -> Network:
    """A network that starts by predicting the average target, and by ignoring its embeddings."""
    columns, sparse = rows.numbers.shape[1], rows.sparse_width
    sizes = [sparse + columns + len(features.picks), *recipe.hidden_layer_sizes, len(biases)]
    network = Network(sizes, recipe.activation, output=output, features=features, random_state=seed)
    first = network.weights[0]
    # Only some inputs are non-zero at a time, so the usual scale for this many would be too small.
    first *= 0.6 * (len(first) / max(1.0, columns + rows.entries_in_a_row)) ** 0.5
    first[:sparse] *= 0.5
    first[sparse + columns :] *= 0.1
    network.weights[-1][:], network.biases[-1][:] = 0, biases
    return network
