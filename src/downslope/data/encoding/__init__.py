"""Typed columns, arrays and sparse matrices to the float matrices that a network reads."""

from downslope.data.encoding.encoder import Encoder
from downslope.data.encoding.matrices import Encoded, Indicators

__all__ = ["Encoded", "Encoder", "Indicators"]
