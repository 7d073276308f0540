import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pack_kit
import pytest
from benchmarks import loading, work
from benchmarks.comparisons import comparisons
from benchmarks.main import compare, learning_text, main, table
from benchmarks.ours import rounds, update_flops
from benchmarks.worker import learning

import evorl_ext
from evorl_ext.config.resolve import resolve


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
    assert row == "| A walk | 20 steps/s | fast: 5 | 3.00 (2.00 to 10.00) |  | 4 s, 4 s |"


@pytest.mark.parametrize(("score", "limit", "seconds"), [(5, 9, 2), (6, 9, 3), (6, 2.5, None), (9, 9, None)])
def test_a_score_is_reached_when_the_best_quarter_average_it(monkeypatch, score, limit, seconds):
    monkeypatch.setattr(work, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    rounds = [[9, *[0] * 7], [np.nan, 4, 6, *[0] * 5], [7] * 8]
    assert work.seconds_to(score, map(np.array, rounds), limit) == seconds


def test_our_side_is_timed_to_a_score_that_it_reaches_and_not_to_one_that_it_cannot():
    small = ["population.size=4", "agent.hidden_size=4", "evolution.eval_steps=20", "evolution.episodes=1"]
    ours = rounds(["ga-rnn-cartpole", *small])
    assert ours.once() == 4 * 20
    assert [seconds is not None for seconds in learning(ours, 5, seeds=2, limit=60)] == [True, True]
    assert learning(ours, 21, seeds=1, limit=0.05) == [None]


def test_a_run_that_never_scores_counts_as_the_slowest():
    timed = {"score": -200, "limit": 60, "ours": [None, 3, 5], "rival": [1, None, None]}
    assert learning_text({"time_to_score": timed}) == "-200: 5.0 s, over 60 s"


def test_every_config_loads_and_peers_get_a_device_per_core():
    for comparison in comparisons(2).values():
        for contender in (comparison.ours, *comparison.rivals):
            if config := contender.arguments.get("config"):
                resolve(config[0], config[1:])
        if comparison.rivals[0].module == "peers" and comparison.rivals[0].arguments.get("members") != 1:
            assert {rival.cpu_devices for rival in comparison.rivals} == {1, 2}
    assert [rival.cpu_devices for rival in comparisons(6)["evorl-64"].rivals] == [1, 4]


@pytest.mark.parametrize(
    ("name", "period", "more", "products"),
    [("flops", "policy_freq", ["data.collect_episodes=2"], 25), ("flops-sac", "actor_period", [], 25 + 10 * 51 / 256)],
)
def test_useful_operations_are_the_large_products_and_a_little(name, period, more, products):
    config = comparisons(1)[name].ours.arguments["config"]
    workflow, inputs = evorl_ext.make_workflow(config[0], [*config[1:], *more])
    state = jax.eval_shape(workflow.init, jax.random.key(0), inputs)
    assert period in state.hyperparams
    assert products < update_flops(state._replace(hyperparams={period: [2]}), 256) / (2 * 256**3) < products + 0.3


def test_earlier_figures_are_not_overwritten(tmp_path, capsys):
    (out := tmp_path / "figures.json").write_text("kept")
    with pytest.raises(SystemExit):
        main(["--out", str(out)])
    assert "exists already" in capsys.readouterr().err
    assert out.read_text() == "kept"


@pytest.mark.parametrize("log", [False, True])
def test_both_sides_read_the_files_that_loading_writes(log):
    assert [loading.read(3000, log, plain).once() for plain in (False, True)] == [3000, 3000]


def test_the_kit_brings_only_what_the_machine_lacks():
    needed = {"jax": "0.11.2", "gymnax": "1.1.0", "typer": "0.30.0", "pydantic": "2.14.4"}
    assert pack_kit.missing(needed) == ["gymnax==1.1.0", "pydantic==2.14.4"]
