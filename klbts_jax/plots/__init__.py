"""Figures. Each function draws on the Matplotlib `ax` given, or on a new one, and returns it."""

from .heatmaps import allocations, sensitivity
from .slices import alternatives

__all__ = ["allocations", "alternatives", "sensitivity"]
