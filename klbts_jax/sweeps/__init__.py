"""Instances × algorithms × δ × runs, saved as they finish, on any number of hosts."""
