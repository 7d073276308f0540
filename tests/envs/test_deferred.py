import importlib
import subprocess
import sys

import pytest

from evorl_ext.envs.deferred import deferring


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes `drawing`, and `simulator` with the given text."""

    def write(text):
        (tmp_path / "drawing.py").write_text("colour = 'red'")
        (tmp_path / "simulator.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    for name in ("drawing", "simulator"):
        sys.modules.pop(name, None)


def test_a_deferred_module_loads_on_first_use(modules):
    modules("import drawing")
    with deferring("drawing"):
        simulator = importlib.import_module("simulator")
    assert "drawing" not in sys.modules
    assert simulator.drawing.colour == "red"
    assert sys.modules["drawing"].__file__.endswith("drawing.py")


def test_a_module_that_is_used_at_once_loads_and_stays(modules):
    modules("from drawing import colour")
    with deferring("drawing"):
        assert importlib.import_module("simulator").colour == "red"
    assert sys.modules["drawing"].__file__.endswith("drawing.py")


def test_a_module_that_is_loaded_is_left_alone(modules):
    modules("import drawing")
    drawing = importlib.import_module("drawing")
    with deferring("drawing"):
        assert importlib.import_module("simulator").drawing is drawing
    assert sys.modules["drawing"] is drawing


def test_gymnax_loads_its_plotting_only_when_it_draws():
    script = """
import sys, jax, evorl_ext
evorl_ext.make_env("gymnax:Pendulum-v1")
assert not {"seaborn", "matplotlib.pyplot"} & set(sys.modules)
import gymnax, matplotlib
matplotlib.use("agg")
env, params = gymnax.make("Pong-misc")
figure = env.render(env.reset(jax.random.key(0), params)[1], params).figure
import matplotlib.pyplot
assert matplotlib.pyplot.gcf() is figure and matplotlib.pyplot.__file__
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
