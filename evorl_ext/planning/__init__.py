"""`auto`: it measures a task, picks a recipe, and sizes it."""
