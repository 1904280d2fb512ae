"""The model, its exact solution, and sample statistics."""

from . import families as families
