"""The run folder, checkpoints, policy files, and their format versions."""
