"""Cells to values of a known kind. A typed cell keeps its value, and only text is parsed."""

from downslope.data.columns.conversion.converter import Converter
from downslope.data.columns.conversion.outcomes import Ambiguous

__all__ = ["Ambiguous", "Converter"]
