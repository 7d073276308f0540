"""A task and a budget in, a whole config out: the recipe behind `auto`."""
