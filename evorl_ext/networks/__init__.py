"""Flax modules, distributions, normalisers and the policies made of them."""
