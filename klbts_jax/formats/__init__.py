"""Models in files, and other libraries' models."""
