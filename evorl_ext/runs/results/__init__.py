"""Reads what a run recorded, and shows it. Nothing here imports JAX."""
