"""One of a model's networks, with how it was trained."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from downslope._checks import Array
from downslope.estimators.defaults.images import ImageRecipe
from downslope.estimators.defaults.recipe import Recipe
from downslope.network import History, Network


@dataclass(frozen=True, eq=False)
class Member:
    """Training makes a new member, so a fit that fails leaves the model as it was."""

    network: Network
    recipe: Recipe
    seed: int
    fold: int  # which rows it holds out
    history: History | None = None  # of its latest run
    slowdown: float = 1.0  # by which the recipe's rate was divided, after blowing up
    weight: float = 1.0  # in the model's average
    last_values: Array | None = None  # kept during a fit, if an earlier epoch was best

    @property
    def best_epoch(self) -> int:
        return self.history.best_epoch if self.history else 0

    def at_last_epoch(self) -> "Member":
        """As if its run had not gone back to the best epoch."""
        if self.last_values is None or self.history is None:
            return self
        network, epochs = self.network.copy(), self.history.epochs
        network.values = self.last_values
        outcome = f"Finished after {epochs} epochs; the last was kept, as it suits the ensemble."
        history = replace(self.history, best_epoch=epochs, outcome=outcome)
        history.report([finding for finding in history.findings if finding.kind != "overfitting"])
        return replace(self, network=network, history=history, last_values=None)

    def to_tree(self) -> dict[str, Any]:
        return {
            "network": self.network.to_tree(),
            "recipe": self.recipe.to_tree(),
            "seed": self.seed,
            "fold": self.fold,
            "history": self.history and self.history.to_tree(),
            "slowdown": self.slowdown,
            "weight": self.weight,
            "last_values": self.last_values,
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Member":
        kind = ImageRecipe if "filters" in tree["recipe"] else Recipe
        return cls(
            network=Network.from_tree(tree["network"]),
            recipe=kind.from_tree(tree["recipe"]),
            seed=tree["seed"],
            fold=tree["fold"],
            history=tree["history"] and History.from_tree(tree["history"]),
            slowdown=tree["slowdown"],
            weight=tree.get("weight", 1.0),
            last_values=tree.get("last_values"),
        )
