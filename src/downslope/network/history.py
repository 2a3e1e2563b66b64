from downslope.network.training.history import History

__all__ = ["History"]
