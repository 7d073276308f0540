"""Imports that wait for their first use."""

import subprocess
import sys

from evorl_ext.envs.deferred import deferred


def test_a_deferred_module_loads_on_first_use_and_is_then_the_usual_one(tmp_path, monkeypatch):
    (tmp_path / "slow_painter.py").write_text("COLOUR = 'red'")
    monkeypatch.syspath_prepend(tmp_path)
    with deferred("slow_painter", "sys"):
        import slow_painter

        assert sys.modules["sys"] is sys
    assert "slow_painter" not in sys.modules
    assert slow_painter.COLOUR == "red"
    assert sys.modules.pop("slow_painter").__file__ == str(tmp_path / "slow_painter.py")


def test_gymnax_loads_its_plotting_packages_only_to_draw():
    script = """
import sys
import evorl_ext.envs.gymnax
assert not {"seaborn", "matplotlib.pyplot"} & set(sys.modules)
from gymnax.environments.bsuite import catch
import matplotlib.pyplot
assert catch.plt.subplots is matplotlib.pyplot.subplots
"""
    subprocess.run([sys.executable, "-c", script], check=True)
