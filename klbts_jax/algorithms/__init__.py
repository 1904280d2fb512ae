"""Algorithms: pure functions from sample statistics to decisions."""
