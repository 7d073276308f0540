"""Every preset, every config key and each of its named values."""

import importlib.util
from pathlib import Path

import pytest
import yaml
from released_parts import data_file

from evorl_ext.api.training import dry_run
from evorl_ext.config.changes import leaves
from evorl_ext.reporter import Reporter

KEYS = yaml.safe_load(Path(__file__).with_name("keys.yaml").read_text())
NEED_DATA = ["iql-adroit", "iql-locomotion", "rebrac-halfcheetah-medium", "rebrac-hopper-medium", "rebrac-maze2d"]
NEED_DATA += ["rebrac-walker2d-medium"]
PRESETS = ["es-rnn-cartpole-no-velocity", "es-rnn-hopper", "es-rnn-pendulum", "ga-rnn-acrobot", "ga-rnn-cartpole"]
PRESETS += ["pbt-flashsac-ant", "pbt-flashsac-halfcheetah", "pbt-flashsac-hopper", "pbt-iql-pendulum"]
PRESETS += ["pbt-paramsac-pendulum", "pbt-rebrac-pendulum", "pbt-sac-cartpole-balance", "pbt-sac-hopper"]
PRESETS += ["pbt-sac-inverted-pendulum", "pbt-sac-pendulum"]
PENDULUM = {"env": "gymnax:Pendulum-v1"}
VARIANTS = {"rebrac": ["asm-acbc", "dabt-tbc", "es"], "iql": ["ca", "sa"]}
# What must be on for a value to be read at all.
READ = {
    "sac": {"warmup_steps": 5, "actor_loss_weight": 2},
    "rebrac": {"softmin_eta": 0.1, "acbc_scale": 0.1, "actor_loss_weight": 2},
    "iql": {"adv_norm": "whiten", "beta_anneal_steps": 5, "actor_loss_weight": 2},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return data_file(tmp_path_factory.mktemp("released"))


def defaults(*sections):
    return {key: entry["default"] for section in sections for key, entry in KEYS[section].items()}


def base(agent, data):
    return PENDULUM | {"agent.name": agent} | ({} if agent == "sac" else {"data.path": data})


def assert_builds(config, overrides=()):
    """Its objects are made, with the names and flags that it was given. It returns every key's value."""
    whole = dict(leaves(dry_run(Reporter(), config, overrides)))
    given = config | dict(overrides) if isinstance(config, dict) else overrides
    for key, value in given.items() if isinstance(given, dict) else ():
        if isinstance(value, str | bool) and value != "auto" and key in whole:
            assert whole[key] == value, key
    return whole


@pytest.mark.parametrize("preset", PRESETS + NEED_DATA)
def test_a_preset_builds(preset, data):
    overrides = {"data.path": data, "env": None} if preset in NEED_DATA else {}
    if preset == "pbt-sac-cartpole-balance" and not importlib.util.find_spec("mujoco_playground"):
        overrides = PENDULUM
    assert assert_builds(preset, overrides)["agent.name"] in preset.replace("-", " ")


@pytest.mark.parametrize("agent", ["sac", "rebrac", "iql"])
def test_every_key_of_a_search_is_taken(agent, data):
    assert_builds(defaults("Runs", "SAC, ReBRAC and IQL", f"agent.name: {agent}") | base(agent, data))


@pytest.mark.parametrize("agent", ["sac", "rebrac", "iql"])
def test_every_named_value_of_an_agent_is_taken(agent, data):
    keys = KEYS["SAC, ReBRAC and IQL"] | KEYS[f"agent.name: {agent}"]
    for key, entry in (keys | {"agent.variant": {"options": ["default", *VARIANTS.get(agent, [])]}}).items():
        for option in entry.get("options", ()):
            assert_builds(base(agent, data) | {key: option})


@pytest.mark.parametrize("key", [key for key, entry in KEYS["Runs"].items() if "options" in entry])
def test_every_named_value_of_a_run_is_taken(key, data):
    config = base("sac" if key.startswith(("online.", "env_options.")) else "rebrac", data) | {"pbt.exploit": "none"}
    if key == "env_options.backend":
        config["env"] = "brax:inverted_pendulum"
    for option in KEYS["Runs"][key]["options"]:
        assert_builds(config | {key: option})


@pytest.mark.parametrize("agent", ["sac", "rebrac", "iql"])
def test_every_hyperparameter_can_be_searched(agent, data):
    keys = KEYS["SAC, ReBRAC and IQL"] | KEYS[f"agent.name: {agent}"]
    for key, entry in keys.items():
        if entry["searchable"]:
            name, default = key.removeprefix("agent."), entry["default"]
            values = entry.get("options") or [2 if default is None else default]
            on = {f"agent.{other}": value for other, value in READ[agent].items() if other != name}
            assert_builds(base(agent, data) | on | {f"pbt.space.{name}": {"choices": values}})


def test_every_key_of_neuroevolution_is_taken():
    shared = {key: value for key, value in defaults("Runs").items() if not key.startswith(("pbt", "data", "online"))}
    shared = {key: value for key, value in shared.items() if not key.startswith("grid")}
    assert_builds(shared | defaults("Neuroevolution") | PENDULUM)
    for key, entry in KEYS["Neuroevolution"].items():
        for option in entry.get("options", ()):
            assert_builds("ga-rnn-cartpole", {key: option})


@pytest.mark.parametrize("section", [section for section in KEYS if section.startswith("evolution.strategy")])
def test_every_key_of_a_strategy_is_taken(section):
    strategy = {"evolution.strategy": section.partition(": ")[2], "agent.hidden_size": 4}
    assert_builds("es-rnn-pendulum", strategy | defaults(section))
    for key, entry in KEYS[section].items():
        for option in entry.get("options", ()):
            assert_builds("es-rnn-pendulum", strategy | {key: option})


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("pbt.space.tau={low: 0.01, high: 0.2}", "pbt.space.tau.scale", "linear"),
        ("pbt.space.log_alpha.low=-3", "pbt.space.log_alpha.low", -3),
        ("pbt.space.log_alpha={choices: [-2, null]}", "pbt.space.log_alpha.choices", [-2, None]),
        ("pbt.space.log_alpha=null", "agent.log_alpha", None),
        ("pbt.space=null", "agent.discount", 0.99),
        ("agent.log_alpha=-2", "agent.log_alpha", -2),
        ("agent.discount_g=4", "agent.discount", pytest.approx(0.981684)),
        ("pbt.space.discount_g.high=4", "pbt.space.discount.high", pytest.approx(0.981684)),
        ("pbt.schedule.tau=[[1, 0.1], [5, 0.02]]", "pbt.schedule.tau", [[1, 0.1], [5, 0.02]]),
        ("grid.values.tau=[0.01, 0.1]", "population.size", 2),
        ("grid.seeds=3", "population.size", 3),
    ],
)
def test_the_forms_of_an_override(override, key, value):
    assert assert_builds("pbt-sac-pendulum", [override])[key] == value


def test_a_file_builds_on_a_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: pbt-sac-pendulum\nagent:\n  peak_lr: 1e-3\n")
    assert assert_builds(tmp_path / "mine.yaml")["agent.peak_lr"] == 1e-3
