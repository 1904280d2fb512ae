"""The characteristic time T*."""
