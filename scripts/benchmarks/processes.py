"""The peers' environment, and the processes that take turns."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from benchmarks.comparisons import Contender

REJAX = "rejax==0.1.3"
# The packages of each module that runs in an environment of its own.
PEERS = {
    "peers": ("evorl-jax==0.1.1", REJAX, "evosax==0.3.2", "gymnax==1.1.0"),
    "sb3": ("stable-baselines3==2.9.2", "gymnasium[mujoco]"),
}
_MACHINE = """
import json
from evorl_ext.benchmark.run import machine
print(json.dumps(machine()))
"""


def machine() -> dict[str, Any]:
    """Asked of another process, as a TPU serves one at a time."""
    return json.loads(subprocess.check_output([sys.executable, "-c", _MACHINE]))


def install_peers(folder: Path, packages: tuple[str, ...]) -> Path:
    """Their Python, with the very JAX and accelerator plugins that ours has."""
    ours = {found.name.lower().replace("_", "-"): found.version for found in distributions()}
    shared = [
        f"{name}=={version}"
        for name, version in sorted(ours.items())
        if name in ("jax", "jaxlib", "libtpu") or name.startswith(("jax-cuda", "nvidia-"))
    ]
    python, record, wanted = folder / "bin" / "python", folder / "requirements.txt", "\n".join([*packages, *shared])
    if not (record.exists() and record.read_text() == wanted):
        if folder.exists() and any(folder.iterdir()) and not python.exists():
            raise SystemExit(f"--peers: {folder} holds other files. Name a new folder.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *wanted.split()], check=True, stdout=sys.stderr)
        record.write_text(wanted)
    return python


class Worker:
    """It stays alive and idle between its turns, unless it must leave a TPU to the next one."""

    def __init__(self, contender: Contender, python: Path | str, stays: bool, seconds: float) -> None:
        self._seconds = seconds
        self.contender, self._python, self._stays = contender, python, stays
        self._process: Any = None

    def turn(self) -> dict[str, Any]:
        return self._ask(self._seconds)

    def seconds_to(self, score: float, seeds: int, limit: float) -> list[float | None]:
        return self._ask({"score": score, "seeds": seeds, "limit": limit})

    def _ask(self, request: Any) -> Any:
        if self._process is None:
            self._start()
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self._log.seek(0)
            raise SystemExit(f"{self._log.read()}\n{self.contender.label} failed.")
        if not self._stays:
            self.close()
        return json.loads(answer)

    def close(self) -> None:
        if self._process is not None:
            self._process.communicate()
            self._log.close()
            self._process = None

    def _start(self) -> None:
        settings = {
            "JAX_NUM_CPU_DEVICES": str(self.contender.cpu_devices),
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "PYTHONPATH": os.pathsep.join(
                [str(self.contender.checkout), *filter(None, [os.environ.get("PYTHONPATH")])]
            ),
        }
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [self._python, "-m", "benchmarks.worker", self.contender.function, json.dumps(self.contender.arguments)],
            cwd=self.contender.checkout / "scripts",
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
