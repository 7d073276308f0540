"""Ways to spend less time on compiling."""

from typing import Any, Generic, TypeVar

import jax

from evorl_ext.backend.hardware import on_cpu

T = TypeVar("T")


class ByIdentity(Generic[T]):
    """A key for a cache of programs. A user's object may have no hash, or equal one that behaves otherwise."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value


def quick_to_compile() -> dict[str, Any] | None:
    """`compiler_options` for a program that takes longer to compile than to run. They slow training by a fifth."""
    # Level 0 uses LLVM's FastISel, which has given wrong gradients with the older emitters.
    if not on_cpu() or jax.config.values["jax_disable_most_optimizations"]:
        return None
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_backend_optimization_level": 1} | older_emitters
