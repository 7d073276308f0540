"""Runs a per-member function over all members on the hardware at hand."""
