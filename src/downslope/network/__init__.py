"""Networks and their training."""

from downslope.network.network import Network
from downslope.network.own_loss import OwnLoss
from downslope.network.training.api import train
from downslope.network.training.history import History
from downslope.network.training.rate_search import find_learning_rate, learning_rate_search

__all__ = ["History", "Network", "OwnLoss", "find_learning_rate", "learning_rate_search", "train"]
