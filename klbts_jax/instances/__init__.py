"""Built-in families, files, and other libraries' models."""

from . import families as families
