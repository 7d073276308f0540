"""The stages of a round, and ways to spend less time on compiling them."""

import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental.compilation_cache import compilation_cache

from evorl_ext.backend.hardware import on_cpu

_OWN_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


class Stage(NamedTuple):
    """A call of `function(*static, *args)`. A run compiles one program for each `name`."""

    name: Hashable
    function: Callable[..., Any]
    static: tuple[Any, ...]
    args: tuple[Any, ...]
    donated: int = 0  # so many of the first `args` may be written over
    quick: bool = False  # it takes longer to compile than to run
    on_host: bool = False  # it cannot be compiled


class Shared(NamedTuple):
    jitted: Callable[..., Any]
    simulators: dict[str, Any]  # those that are written in JAX, by all that describes them


RunStage = Callable[[Stage], Any]
SHARED = ContextVar[Shared | None]("shared", default=None)  # see `same_code`


def directly(stage: Stage) -> Any:
    """Runs a stage as a plain function, so that it is part of whatever the caller compiles."""
    return stage.function(*stage.static, *stage.args)


@functools.lru_cache(maxsize=256)
def jitted(function: Callable[..., Any], static: tuple[Any, ...], donated: int, quick: bool) -> Any:
    """The same object for equal arguments, so that another seed or a resumed run compiles nothing."""
    call = functools.wraps(function)(functools.partial(function, *static))
    del call.__wrapped__  # or JAX would take the static arguments for the first ones
    options = quick_to_compile() if quick else None
    return jax.jit(call, donate_argnums=tuple(range(donated)), compiler_options=options)


@contextmanager
def same_code() -> Iterator[None]:
    """Within it, runs share programs that hold a user's own code too, as that cannot change between them."""
    before = SHARED.set(Shared(functools.lru_cache(maxsize=256)(jitted.__wrapped__), {}))
    try:
        yield
    finally:
        SHARED.reset(before)


def make_room_for_programs(most_used: float = 0.5) -> None:
    """Forgets all compiled programs, if the process has used more than that share of its memory maps.

    Each of a program's kernels takes a few. Linux allows 65,530 by default, and XLA aborts once they are gone, which
    takes some fifty configs.
    """
    if not _MOST_MAPS.exists():
        return
    if _OWN_MAPS.read_bytes().count(b"\n") > most_used * int(_MOST_MAPS.read_bytes()):
        jax.clear_caches()
        gc.collect()


@contextmanager
def nothing_compiled() -> Iterator[None]:
    """Within it, no earlier program is used, whether it is in memory or in the compile cache."""
    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.clear_caches()
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # or JAX would not read that setting again
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", was_enabled)
        compilation_cache.reset_cache()


def quick_to_compile() -> dict[str, Any] | None:
    """`compiler_options` for a program that takes longer to compile than to run. They slow training by a fifth."""
    if jax.default_backend() == "gpu":
        return {"xla_gpu_autotune_level": 0}  # or it would compile and time many kernels for each product
    # Level 0 uses LLVM's FastISel, which has given wrong gradients with the older emitters.
    if not on_cpu() or jax.config.values["jax_disable_most_optimizations"]:
        return None
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_backend_optimization_level": 1} | older_emitters
