from types import SimpleNamespace

import jax
import pytest
from benchmarks.comparisons import comparisons
from benchmarks.main import compare, main, table
from benchmarks.ours import rebrac_flops

import evorl_ext
from evorl_ext.config.load import load_config


def worker(label, rates, order):
    def turn():
        order.append(label)
        return {"rate": rates.pop(0), "compile_seconds": len(label)}

    return SimpleNamespace(contender=SimpleNamespace(label=label), turn=turn)


def test_the_rivals_best_setting_takes_turns_with_ours():
    order = []
    rivals = [worker("slow", [3, 4], order), worker("fast", [1, 5, 99, 5, 10, 2], order)]
    result = compare(worker("ours", [99, 10, 30, 20], order), rivals, 3)
    assert order == ["slow", "fast"] * 2 + ["ours", "fast"] * 4
    assert result["ratio"] == {"median": 3, "least": 2, "most": 10, "values": [2, 3, 10]}
    assert result["rival"]["label"] == "fast"
    assert result["settings_tried"] == {"slow": 4, "fast": 5}
    row = table({"": result | {"work": "A walk", "unit": "steps/s"}}).splitlines()[-1]
    assert row == "| A walk | 20 steps/s | fast: 5 | 3.00 (2.00 to 10.00) | 4 s, 4 s |"


def test_every_config_loads_and_peers_get_a_device_per_core():
    for comparison in comparisons(2).values():
        for contender in (comparison.ours, *comparison.rivals):
            if config := contender.arguments.get("config"):
                load_config(config[0], config[1:])
        assert not comparison.rivals[0].is_peer or {rival.cpu_devices for rival in comparison.rivals} == {1, 2}
    assert [rival.cpu_devices for rival in comparisons(6)["evorl-64"].rivals] == [1, 4]


def test_rebracs_useful_operations_are_25_large_products_and_a_little():
    config = comparisons(1)["flops"].ours.arguments["config"]
    workflow, inputs = evorl_ext.make_workflow(config[0], [*config[1:], "data.collect_episodes=2"])
    state = jax.eval_shape(workflow.init, jax.random.key(0), inputs)._replace(hyperparams={"policy_freq": [2]})
    assert 25 < rebrac_flops(state, 256) / (2 * 256**3) < 25.3


def test_earlier_figures_are_not_overwritten(tmp_path, capsys):
    (out := tmp_path / "figures.json").write_text("kept")
    with pytest.raises(SystemExit):
        main(["--out", str(out)])
    assert "exists already" in capsys.readouterr().err
    assert out.read_text() == "kept"
