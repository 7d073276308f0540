"""Datasets and their file formats. Nothing here imports JAX."""
