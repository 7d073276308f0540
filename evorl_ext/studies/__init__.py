"""Configs x tasks x seeds: running them, and the statistics, tables and figures of a paper."""
