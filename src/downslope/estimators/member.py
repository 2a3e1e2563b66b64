"""One of a model's networks, with how it was trained."""

from dataclasses import dataclass, replace

from downslope._checks import Array
from downslope.estimators.defaults.images import ImageRecipe
from downslope.estimators.defaults.recipe import Recipe
from downslope.network import History, Network


@dataclass(frozen=True, eq=False)
class Member:
    """Training makes a new member, so a fit that fails leaves the model as it was."""

    network: Network
    recipe: Recipe | ImageRecipe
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
