"""Compiles a workflow's stages ahead and side by side, so that the user is told, and a round cannot recompile."""

import time
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax

from evorl_ext.backend.compiling import SHARED, Stage, directly, jitted
from evorl_ext.population.devices import usable_cores
from evorl_ext.reporter import Reporter, signs_of_life


class Compiler:
    def __init__(self, reporter: Reporter, shares: bool = False) -> None:
        """With `shares`, it reuses other runs' programs. A user's code may read variables that have changed since."""
        self._reporter, self._jitted = reporter, jitted if shares else jitted.__wrapped__
        if not shares and (shared := SHARED.get()) is not None:
            self._jitted = shared.jitted
        self._traced: dict[Hashable, jax.stages.Traced] = {}
        self._programs: dict[Hashable, Future[Any]] = {}
        self._not_yet_needed: set[Hashable] = set()  # nothing waits for these
        self.seconds = 0.0  # spent on compiling
        self.host_seconds = 0.0  # spent in stages that cannot be compiled

    def trace(self, stage: Stage) -> jax.stages.Traced:
        """Its `args` need only be shapes."""
        if stage.name not in self._traced:
            function = self._jitted(stage.function, stage.static, stage.donated, stage.quick)
            self._traced[stage.name] = function.trace(*stage.args)
        return self._traced[stage.name]

    def has(self, stage: Stage) -> bool:
        return stage.name in self._programs

    def prepare(self, stage: Stage) -> None:
        """Start compiling it in the background, while the next is traced."""
        if not self.has(stage):
            pool = ThreadPoolExecutor(1)
            self._programs[stage.name] = pool.submit(self.trace(stage).lower().compile)
            pool.shutdown(wait=False)  # an interrupt need not wait for the compiler
            del self._traced[stage.name]

    def prepare_next(self, stages: list[Stage]) -> None:
        """The first that are still missing, on up to half of the cores. Rounds go on meanwhile."""
        missing = [stage for stage in stages if not self.has(stage)]
        if not missing:
            return
        start = time.perf_counter()
        compiling = sum(not program.done() for program in self._programs.values())
        room = max(usable_cores() // 2, 1) - compiling
        for stage in missing[: max(room, 0)]:
            self.prepare(stage)
            self._not_yet_needed.add(stage.name)
        self.seconds += time.perf_counter() - start

    @contextmanager
    def compiling(self, what: str | None) -> Iterator[None]:
        """It ends once all that was prepared has compiled."""
        if what is not None:
            self._reporter.note(f"Compiling {what} ...")
        start = time.perf_counter()
        with signs_of_life(self._reporter, "compiling"):
            yield
            for name in self._programs.keys() - self._not_yet_needed:
                self._programs[name].result()
        self.seconds += time.perf_counter() - start

    def working_bytes(self, stage: Stage) -> int:
        """The scratch space that a prepared stage needs on a device."""
        analysis = self._programs[stage.name].result().memory_analysis()
        return 0 if analysis is None else analysis.temp_size_in_bytes

    def run(self, stage: Stage) -> Any:
        if stage.on_host:
            start = time.perf_counter()
            result = directly(stage)
            self.host_seconds += time.perf_counter() - start
            return result
        self._not_yet_needed.discard(stage.name)
        if not (self.has(stage) and self._programs[stage.name].done()):
            with self.compiling(None):
                self.prepare(stage)
        return self._programs[stage.name].result()(*stage.args)
