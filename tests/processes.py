"""The command in a process of its own, set up like the tests' process, and what runs are compared by."""

import os
import socket
import subprocess
import sys
import time

import jax
from helpers import read_lines

from evorl_ext.storage import arrays

# gloo would listen on whichever interface the host's name leads to.
_ON_LOOPBACK = """
import functools
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
"""
# As in conftest.py. And gymnax takes over a second to import libraries that it only draws with.
_QUICKER = """
import sys, unittest.mock
from jax._src import lru_cache
lru_cache.LRUCache._evict_if_needed = lambda *_, **__: None
sys.modules |= dict.fromkeys(["seaborn", "matplotlib", "matplotlib.pyplot"], unittest.mock.MagicMock())
"""
_COMMAND = "from evorl_ext.cli.main import main; main()"


def launch(*args, devices=4, env=None, code="", main=_COMMAND):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | (env or {})
    command = [sys.executable, "-c", code + _ON_LOOPBACK + _QUICKER + main, *map(str, args)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def wait_for(condition, process, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        if time.monotonic() > deadline:
            process.kill()
            raise AssertionError(process.communicate()[1])
        time.sleep(0.005)


def ended(process, seconds=240):
    """The exit status, standard output and standard error."""
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return process.returncode, out, err


def record(folder):
    """metrics.jsonl without its times."""
    return [{key: value for key, value in line.items() if key != "seconds"} for line in read_lines(folder)]


def policy_bytes(folder):
    about, trees = arrays.read(folder / "policies", "policies")
    return about["best_member"], [leaf.tobytes() for leaf in jax.tree.leaves(trees)]
