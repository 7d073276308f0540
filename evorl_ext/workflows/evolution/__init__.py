"""Neuroevolution: a generation is mutate, roll out, select."""
