"""Networks and their training."""

from downslope.network.history import History
from downslope.network.network import Network
from downslope.network.own_loss import OwnLoss
from downslope.network.rate_search import find_learning_rate, learning_rate_search
from downslope.network.training import train

__all__ = ["History", "Network", "OwnLoss", "find_learning_rate", "learning_rate_search", "train"]
