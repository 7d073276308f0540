"""Starts, resumes and replays runs: the host loop, loggers and signals."""
