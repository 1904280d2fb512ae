"""Figures. Each function draws on the Matplotlib `ax` given, or on a new one, and returns it."""

from .heatmaps import allocations, sensitivity
from .sampling import error_probability, tracking
from .slices import alternatives
from .stopping import comparison, distribution, stopping_times

__all__ = ["allocations", "alternatives", "sensitivity"]
__all__ += ["comparison", "distribution", "error_probability", "stopping_times", "tracking"]
