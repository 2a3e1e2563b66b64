"""Make a member, or train one: its recipe becomes the arguments of `train`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from downslope._checks import Array, InputError
from downslope.estimators.defaults.recipe import Defaults, Recipe
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.outputs import network_output
from downslope.estimators.settings import EstimatorSettings
from downslope.network import History, Network, train
from downslope.network.stepper import AnyLoss
from downslope.network.training.checkpoint import CheckpointEntry
from downslope.network.training.datasets import Dataset, Shards

ValidationScorer: TypeAlias = Callable[[Sequence[Member]], float]  # of their ensemble

_SLOWDOWN = 4.0  # divides the rate after each blow-up
_MOST_SLOWDOWN = 1024  # If a thousandth of the rate blows up too, the rate is not the cause.


class DivergedError(InputError):
    """Training blew up. The message has the diagnosis, and `history` the run."""

    def __init__(self, message: str, history: History | None = None) -> None:
        super().__init__(message)
        self.history = history


def new_member(
    recipe: Recipe, fold: int, *, defaults: Defaults, model: Model, biases: Array, loss: AnyLoss
) -> Member:
    """An untrained member, whose logits are `biases`."""
    seed = model.split_seed + 1 + fold
    network = defaults.network(recipe, biases, network_output(model.target.kind, loss), seed)
    return Member(network, recipe, seed, fold)


def with_recipe(member: Member, recipe: Recipe) -> Member:
    """The member, to be trained on by another recipe for the same network."""
    for name in ("hidden_layer_sizes", "activation", "embedding_bins", "filters", "shift", "flip"):
        if getattr(recipe, name, None) != getattr(member.recipe, name, None):
            raise InputError(f"{name} cannot change while training on; fit afresh instead")
    same_rate = recipe.learning_rate_init == member.recipe.learning_rate_init
    return replace(member, recipe=recipe, slowdown=member.slowdown if same_rate else 1.0)


@dataclass(frozen=True, eq=False)
class MemberJob:
    """A member and what it trains on. It can be sent to another process."""

    member: Member
    loss: AnyLoss
    training: Dataset | Shards
    validation: Dataset | None = None
    scorer: ValidationScorer | None = None
    mean_weight: float | None = None

    def monitor(self, network: Network) -> float:
        assert self.scorer is not None
        return self.scorer([replace(self.member, network=network)])

    def run(
        self, settings: EstimatorSettings, checkpoint: CheckpointEntry | None = None, **options: Any
    ) -> tuple[Member, KeyboardInterrupt | None]:
        """The trained member, and the Ctrl-C that cut it short. `options` go on to `train`."""
        member, recipe = self.member, self.member.recipe
        X, y, weights = (
            self.training if isinstance(self.training, Dataset) else (self.training, None, None)
        )
        early_stopping = bool(self.validation and settings.parameters["early_stopping"])
        state, slowdown = member.history.state if member.history else None, member.slowdown
        while True:
            network, optimizer = member.network.copy(), recipe.optimizer(slowdown)
            history = train(
                network,
                X,
                y,
                sample_weight=weights,
                mean_weight=self.mean_weight,
                loss=self.loss,
                optimizer=optimizer,
                batch_size=recipe.batch_size,
                epochs=recipe.max_iter,
                gradient=settings.parameters["gradient"],
                dropout=recipe.dropout,
                sparsity=recipe.sparsity,
                weight_averaging=recipe.weight_averaging,
                validation=self.validation,
                monitor=self.monitor if self.scorer else "loss",
                early_stopping=early_stopping,
                patience=recipe.n_iter_no_change if early_stopping else None,
                state=state if state and state.rule == optimizer.rule else None,
                checkpoint=checkpoint and checkpoint._replace(key=f"{checkpoint.key}:{slowdown}"),
                random_state=member.seed,
                **options,
            )
            if history.status != "diverged":
                trained = replace(
                    member,
                    network=network,
                    history=history.compacted(),
                    slowdown=slowdown,
                    last_values=_last_values(history),
                )
                return trained, history.interruption
            if "learning_rate_init" in settings.choices or slowdown >= _MOST_SLOWDOWN:
                raise DivergedError(f"Training diverged. {history.findings[0]}", history)
            state, slowdown = None, slowdown * _SLOWDOWN


def _last_values(history: History) -> Array | None:
    """What the run would have ended on without early stopping, if that is not what it kept."""
    kept = history.state and history.state.kept
    if not kept or history.best_epoch == history.epochs:
        return None
    return kept.latest if kept.average is None else kept.average
