"""`Instances` spread over worker processes, which also lets a run outlive a simulator that hangs or dies.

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
from concurrent.futures import Future
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import cloudpickle
import numpy as np
import psutil

from evorl_ext.envs.instances import Slot
from evorl_ext.errors import SimulatorError

_TO_START, _TO_CLOSE = 120.0, 2.0  # seconds
_KEY_BYTES = 32
_MARK = "EVORL_EXT_WORKERS"  # in the environment of the workers, and so of any processes that their simulators start


class Workers:
    """It has the calls of `Instances`. The rows of each batch are dealt to the workers in turn."""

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
        self._ask("start", dict.fromkeys(range(len(self._pipes)), (described,)), _TO_START)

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

    def time_step(self) -> float:
        return self._ask("time_step", {0: ()})[0]

    def sketch(self, slot: Slot) -> np.ndarray | None:
        return self._ask("sketch", {slot[1] % len(self._pipes): (slot,)})[0]

    def reset(self, slots: list[Slot], seeds: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        return self._shared_out("reset", slots, seeds)

    def step(self, slots: list[Slot], actions: np.ndarray, restarts: bool) -> tuple[np.ndarray, list[Any]]:
        return self._shared_out("step", slots, actions, restarts)

    def _shared_out(self, call: str, slots: list[Slot], rows: np.ndarray, *rest: Any) -> tuple[np.ndarray, list[Any]]:
        places: dict[int, list[int]] = {}
        for place, (_, row) in enumerate(slots):
            places.setdefault(row % len(self._pipes), []).append(place)
        shares = {worker: ([slots[i] for i in share], rows[share], *rest) for worker, share in places.items()}
        answers, order = self._ask(call, shares), np.argsort(np.concatenate(list(places.values())))
        extras = [numbers for _, of_worker in answers for numbers in of_worker]
        return np.concatenate([table for table, _ in answers])[order], [extras[i] for i in order]

    def _ask(self, call: str, arguments: dict[int, tuple[Any, ...]], slack: float = 0) -> list[Any]:
        try:
            for worker, given in arguments.items():
                with contextlib.suppress(OSError):  # a dead worker is found below
                    self._pipes[worker].send((call, given))
            return [self._answer(worker, self._timeout + slack) for worker in arguments]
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
    instances = None
    with contextlib.suppress(EOFError, OSError):  # the run is over
        while True:
            call, given = pipe.recv()
            answer: Any = None
            try:
                if call == "start":
                    instances = instances or cloudpickle.loads(*given).new_instances(made=1)
                else:
                    answer = getattr(instances, call)(*given)
            except Exception as error:
                answer = SimulatorError(f"{type(error).__name__}: {error}".removeprefix("SimulatorError: "))
            pipe.send(answer)
    if instances is not None:
        instances.close()


if __name__ == "__main__":
    _serve(sys.argv[1])
