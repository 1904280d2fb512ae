"""Exact draws from a known model, and the loop that runs algorithms on them."""
