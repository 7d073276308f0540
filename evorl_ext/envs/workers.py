"""A `Bench` spread over worker processes, which also lets a run outlive a simulator that hangs or dies.

A worker is a fresh interpreter: a fork is unsafe once JAX has started, and `multiprocessing` would run the user's
script again.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from evorl_ext.envs.bench import Bench, Checked
from evorl_ext.errors import SimulatorError

_TO_START, _TO_CLOSE = 120.0, 2.0  # seconds


class Workers:
    """It has a `Bench`'s calls. Each member's environments are shared out, and so are the single simulators."""

    def __init__(self, env: Any, count: int, timeout: float) -> None:
        self._name, self._timeout = env.name, timeout
        self._pipes, self._processes = list[Connection](), list[subprocess.Popen[bytes]]()
        self.close = weakref.finalize(self, _close, self._pipes, self._processes)
        self.add(env, count)

    def add(self, env: Any, count: int) -> None:
        """Raises `SimulatorError` if a worker cannot make the environment."""
        environ = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "JAX_PLATFORMS": "cpu"}
        try:
            described = cloudpickle.dumps(env)
        except Exception as error:  # whatever its arguments hold
            raise SimulatorError(f"{type(error).__name__}: {error}") from error
        for _ in range(count):
            ours, theirs = multiprocessing.Pipe()
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            # In a session of its own, Ctrl-C does not reach it, so the run can finish its round and save.
            started = subprocess.Popen(command, env=environ, pass_fds=[theirs.fileno()], start_new_session=True)
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(started)
        self._ask("start", [described] * len(self._pipes), _TO_START)

    def time_step(self, action: np.ndarray) -> float:
        return self._ask("time_step", [action])[0]

    def open(self, seeds: Mapping[int, Sequence[int]]) -> dict[int, np.ndarray]:
        return self._by_rows("open", seeds)

    def advance(self, actions: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        return self._by_rows("advance", actions)

    def reset(self, seeds: Mapping[int, int]) -> dict[int, np.ndarray]:
        return self._by_keys("reset", seeds)

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Any]:
        return self._by_keys("step", actions)

    def _by_rows(self, call: str, given: Mapping[int, Any]) -> dict[int, np.ndarray]:
        size = -(-(rows := len(next(iter(given.values())))) // len(self._pipes))
        shares = [{key: own[at : at + size] for key, own in given.items()} for at in range(0, rows, size)]
        answers = self._ask(call, shares)
        return answers[0] if len(answers) == 1 else {key: np.concatenate([a[key] for a in answers]) for key in given}

    def _by_keys(self, call: str, given: Mapping[int, Any]) -> dict[int, Any]:
        count = len(self._pipes)
        shares = [{key: own for key, own in given.items() if key % count == i} for i in range(count)]
        return {key: own for answer in self._ask(call, shares) for key, own in answer.items()}

    def _ask(self, call: str, shares: list[Any], slack: float = 0) -> list[Any]:
        try:
            for pipe, share in zip(self._pipes, shares, strict=False):
                with contextlib.suppress(OSError):  # a dead worker is found below
                    pipe.send((call, share))
            return [self._answer(i, self._timeout + slack) for i in range(len(shares))]
        except BaseException:
            self.close()
            raise

    def _answer(self, index: int, seconds: float) -> Any:
        try:
            if not self._pipes[index].poll(seconds):
                raise SimulatorError(
                    f"{self._name} hangs: it has not answered for {seconds:g} s. If it is just slow, raise "
                    "env_options.timeout."
                )
            answer = self._pipes[index].recv()
        except (EOFError, OSError):
            status = self._processes[index].wait()
            how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise SimulatorError(f"{self._name} died: its process {how}.") from None
        if isinstance(answer, SimulatorError):
            raise answer
        return answer


def _close(pipes: list[Connection], processes: list[subprocess.Popen[bytes]]) -> None:
    for pipe in pipes:
        pipe.close()
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_TO_CLOSE)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # with any processes of the simulator's own
        process.wait()


def _follow(parent: int) -> None:
    """A worker that hangs would outlive a run that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def _serve(pipe: Connection) -> None:
    threading.Thread(target=_follow, args=(os.getppid(),), daemon=True).start()
    bench = None
    with contextlib.suppress(EOFError, OSError):  # the run is over
        while True:
            call, given = pipe.recv()
            answer: Any = None
            try:
                if call == "start":
                    bench = bench or Bench(cloudpickle.loads(given))
                    bench.singles.setdefault(0, Checked(bench.env))
                else:
                    answer = getattr(bench, call)(given)
            except Exception as error:
                answer = SimulatorError(f"{type(error).__name__}: {error}".removeprefix("SimulatorError: "))
            pipe.send(answer)
    if bench is not None:
        bench.close()


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
