"""Optimising U, over allocations and over MDPs."""
