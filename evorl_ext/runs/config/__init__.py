"""Reading and checking a run's config. Nothing here imports JAX."""
