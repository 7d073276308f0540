import ast
import subprocess
import sys
from pathlib import Path

import evorl_ext

PACKAGE = Path(evorl_ext.__file__).parent
LAYERS = ["cli", "runs", "workflows", "search", "population", "agents", "envs", "data", "networks"]
STRANGERS = {"search": {"agents"}, "population": {"agents", "envs", "data", "networks"}, "agents": {"envs"}}


def test_imports_point_down():
    seen = set()
    for rank, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("evorl_ext."):
                    target = node.module.split(".")[1]
                    seen.add(target)
                    assert target not in {*LAYERS[:rank], *STRANGERS.get(layer, ())}, f"{path}: {node.module}"
    assert seen >= set(LAYERS)


def test_importing_changes_no_jax_setting_and_starts_no_backend():
    code = """
import jax
before = dict(jax.config.values)
import evorl_ext, evorl_ext.runs.build, evorl_ext.runs.lifecycle
[getattr(evorl_ext, name) for name in evorl_ext.__all__]
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
