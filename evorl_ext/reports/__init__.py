"""Reads a run folder, and shows it."""
