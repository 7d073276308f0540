"""Reads and checks a config, and builds from it the objects of the layers below."""
