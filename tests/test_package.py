import doctest
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import evorl_ext

PACKAGE = Path(evorl_ext.__file__).parent
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def test_imports_keep_to_the_layers():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed


def test_importing_and_making_an_environment_leave_the_process_as_it_was():
    code = """
import builtins, gc, os, sys, types
import jax
def process():
    return dict(jax.config.values), builtins.__import__, gc.get_threshold(), os.environ.get("XLA_FLAGS")
before = process()
import evorl_ext, evorl_ext.runs.lifecycle
[getattr(evorl_ext, name) for name in evorl_ext.__all__]
evorl_ext.agents.SAC(3, 1), evorl_ext.agents.SAC.Hyperparams()
after = process()
assert all(after[0][name] == value for name, value in before[0].items())
assert after[1:] == before[1:]
jax.config.update("jax_num_cpu_devices", 3)  # it would raise, had a backend started

evorl_ext.make_env("gymnax:Pendulum-v1")
modules = [own for module in list(sys.modules.values()) for own in getattr(module, "__dict__", {}).values()]
ours = [own for own in [*modules, *sys.meta_path] if str(type(own).__module__).startswith("evorl_ext")]
assert not [own for own in ours if isinstance(own, types.ModuleType) or hasattr(own, "find_spec")]
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_core_needs_no_physics_engine_and_names_the_extra_that_has_one():
    code = """
import sys
sys.modules.update(brax=None, mujoco=None)
import evorl_ext, evorl_ext.runs.lifecycle, evorl_ext.benchmark.run
evorl_ext.make_env("gymnax:Pendulum-v1")
evorl_ext.make_env("brax:hopper")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.strip().endswith("pip install '.[brax]'")
