"""The suite of tasks that `auto` is measured on."""
