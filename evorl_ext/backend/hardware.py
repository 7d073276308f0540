"""Which forms apply."""

import jax


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"
