import ast
import subprocess
import sys
from pathlib import Path

import pytest

import evorl_ext
from evorl_ext.agents import built_in

PACKAGE = Path(evorl_ext.__file__).parent


def test_imports_keep_to_the_layers():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", built_in())
def test_an_agent_is_one_module_of_under_300_lines_of_code(name):
    source = (PACKAGE / "agents" / f"{name}.py").read_text()
    lines = dict(enumerate(source.splitlines(), 1))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            for number in range(node.body[0].lineno, node.body[0].end_lineno + 1):
                del lines[number]
    assert len([line for line in lines.values() if line.strip() and not line.lstrip().startswith("#")]) < 300


def test_importing_and_making_an_environment_leave_the_process_as_it_was():
    code = """
import builtins, gc, os, sys, types
import jax
def process():
    return dict(jax.config.values), builtins.__import__, gc.get_threshold(), os.environ.get("XLA_FLAGS")
before = process()
import evorl_ext, evorl_ext.runs.build, evorl_ext.runs.lifecycle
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
