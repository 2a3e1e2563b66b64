"""One of a model's networks, with how it was trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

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

    @property
    def best_epoch(self) -> int:
        return self.history.best_epoch if self.history else 0

    def to_tree(self) -> dict[str, Any]:
        return {
            "network": self.network.to_tree(),
            "recipe": self.recipe.to_tree(),
            "seed": self.seed,
            "fold": self.fold,
            "history": self.history and self.history.to_tree(),
            "slowdown": self.slowdown,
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
        )
