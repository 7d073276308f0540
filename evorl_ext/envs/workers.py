"""A `Bench` spread over worker processes, which also lets a run outlive a simulator that hangs or dies.

A worker is a fresh interpreter: a fork is unsafe once JAX has started, and `multiprocessing` would run the user's
script again.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import cloudpickle
import numpy as np
import psutil

from evorl_ext.envs.bench import Bench, Checked
from evorl_ext.errors import SimulatorError

_TO_START, _TO_CLOSE = 120.0, 2.0  # seconds
_KEY_BYTES = 32
_MARK = "EVORL_EXT_WORKERS"  # in the environment of the workers, and so of any processes that their simulators start


class Workers:
    """It has a `Bench`'s calls. Each member's environments are shared out, and so are the single simulators."""

    def __init__(self, env: Any, count: int, timeout: float) -> None:
        self._name, self._timeout = env.name, timeout
        self._pipes, self._processes = list[Connection](), list[subprocess.Popen[bytes]]()
        self._mark = secrets.token_hex(8)
        self.close = weakref.finalize(self, _close, self._pipes, self._processes, self._mark)
        self.add(env, count)

    def add(self, env: Any, count: int) -> None:
        """Raises `SimulatorError` if a worker cannot make the environment."""
        try:
            described = cloudpickle.dumps(env)
        except Exception as error:  # whatever its arguments hold
            raise SimulatorError(f"{type(error).__name__}: {error}") from error
        try:
            with contextlib.ExitStack() as listeners:
                for process, connection in [self._launch(listeners) for _ in range(count)]:
                    self._pipes.append(_connected(process, connection))
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise SimulatorError(f"{type(error).__name__}: {error}") from error
            raise
        self._ask("start", [described] * len(self._pipes), _TO_START)

    def _launch(self, listeners: contextlib.ExitStack) -> tuple[subprocess.Popen[bytes], Future[Connection]]:
        """It connects over a local socket or a named pipe, with a key that it reads from its standard input."""
        key, connection = secrets.token_bytes(_KEY_BYTES), Future[Connection]()
        listener = listeners.enter_context(Listener(authkey=key))

        def accept() -> None:
            with contextlib.suppress(OSError, EOFError):  # the worker died
                connection.set_result(listener.accept())

        threading.Thread(target=accept, daemon=True).start()
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        environ = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu", _MARK: self._mark}
        command = [sys.executable, "-P", "-m", __name__, str(listener.address)]
        # In a session of its own, where there are any, Ctrl-C does not reach what its simulator starts either.
        process = subprocess.Popen(command, env=environ, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        self._processes.append(process)
        assert process.stdin is not None
        process.stdin.write(key)
        return process, connection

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


def _connected(process: subprocess.Popen[bytes], connection: Future[Connection]) -> Connection:
    deadline = time.monotonic() + _TO_START
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(TimeoutError):
            return connection.result(0.1)
    raise SimulatorError("Its process did not start.")


def _close(pipes: list[Connection], processes: list[subprocess.Popen[bytes]], mark: str) -> None:
    for pipe in pipes:
        pipe.close()
    deadline = time.monotonic() + _TO_CLOSE
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        process.kill()
        process.communicate()
    _kill_marked(mark)


def _kill_marked(mark: str) -> None:
    """A simulator's own processes are no longer among a worker's children once that has died."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(_MARK) == mark:
                process.kill()


def _follow_the_run() -> None:
    """A worker that hangs would outlive a run that was killed. Its standard input ends when the run does."""
    os.read(0, 1)
    _kill_marked(os.environ[_MARK])
    os._exit(1)


def _serve(address: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # they are for the run, which finishes its round and saves
        signal.signal(number, lambda *_: None)
    pipe = Client(address, authkey=os.read(0, _KEY_BYTES))
    threading.Thread(target=_follow_the_run, daemon=True).start()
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
    _serve(sys.argv[1])
