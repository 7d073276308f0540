"""Schemas, presets, overrides and checks. A config is data: `build/` makes objects of it."""
