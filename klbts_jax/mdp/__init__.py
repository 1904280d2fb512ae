"""The model, its exact solution, and sample statistics."""
