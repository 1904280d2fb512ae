"""Built-in families, files, and other libraries' models."""
