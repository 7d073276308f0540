"""Datasets, their file formats, and the replay buffer."""
