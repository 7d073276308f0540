"""XLA's options for a program that takes longer to compile than to run, such as a first state's or a test's."""

from typing import Any

import jax

from evorl_ext.backend.hardware import on_cpu


def quick_to_compile() -> dict[str, Any] | None:
    """For `jax.jit`'s `compiler_options`. Not for training, which they slow by a fifth."""
    # Level 0 uses LLVM's FastISel, which has given wrong gradients with the older emitters.
    if not on_cpu() or jax.config.values["jax_disable_most_optimizations"]:
        return None
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_backend_optimization_level": 1} | older_emitters
