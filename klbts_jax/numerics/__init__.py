"""Arithmetic that knows nothing of MDPs: batching, linear solves, exact draws and precision."""
