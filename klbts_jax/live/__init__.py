"""The same algorithms on the user's own simulator."""
