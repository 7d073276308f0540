"""Training as pure `init` and `step` functions."""
