"""The explicit bound U."""
