import math

import pytest

from evorl_ext import InputError
from evorl_ext.config import yaml_text
from evorl_ext.config.changes import schedules_to_stretch
from evorl_ext.config.layers import preset_files
from evorl_ext.config.resolve import resolve
from evorl_ext.planning.plan import draft

SAC, REBRAC = "pbt-sac-pendulum", "pbt-rebrac-pendulum"


def load(source, *overrides):
    return resolve(source, overrides)[0]


@pytest.mark.parametrize("name", preset_files())
def test_every_preset_resolves_to_a_file_that_resolves_to_itself(name, tmp_path):
    needs_data = "needs data.path" in preset_files()[name].read_text()
    resolved = draft(name, ["data.path=d.h5"] * (needs_data or name == "auto"))[0].resolved()
    (tmp_path / "config.yaml").write_text(yaml_text.dump(resolved))
    assert load(tmp_path / "config.yaml").resolved() == resolved


@pytest.mark.parametrize("variants", ["agent.variant=[es,asm-acbc]", "pbt.space.variant={choices: [es, asm-acbc]}"])
def test_mixed_variants_survive_the_resolved_config(variants):
    fixed = load(load(REBRAC, variants).resolved()).fixed()
    assert fixed["actor_q"] == ["mean", "first"]
    assert fixed["actor_grad_clip"] == [2, None]


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("1E3", 1000.0), ("-.5", -0.5), ("010", 10), ("1_000", 1000), ("none", "none"), ("1:30", "1:30")],
)
def test_yaml_values(text, value):
    assert repr(yaml_text.parse(text, "")) == repr(value)
    assert yaml_text.parse(yaml_text.dump([text]), "") == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_builds_on_a_preset(tmp_path, encoding):
    text = f"base: {SAC}\r\nagent:\r\n  peak_lr: 1e-3\r\npbt.rounds: 1e2\r\nonline:\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    config = load(tmp_path / "mine.yaml", "agent.tau=5e-2")
    assert config.online == load(SAC).online  # an empty heading changes nothing
    assert config.agent.peak_lr == 0.001
    assert config.pbt.rounds == 100
    assert config.agent.tau == 0.05
    assert config.agent.n_step == 3


@pytest.mark.parametrize(
    ("override", "gone", "name", "value"),
    [
        ("agent.log_alpha=-2", "log_alpha", "log_alpha", -2),
        ("agent.log_alpha=null", "log_alpha", "log_alpha", None),
        ("agent.discount=0.9", "discount", "discount", 0.9),
        ("agent.discount_g=3", "discount", "discount", -math.expm1(-3)),
        ("pbt.space.discount_g=null", "discount", "discount", 0.99),
    ],
)
def test_setting_a_searched_hyperparameter_fixes_it(override, gone, name, value):
    config = load(SAC, override)
    assert set(load(SAC).pbt.space) - set(config.pbt.space) == {gone}
    assert config.fixed()[name] == [value]


def test_the_warm_up_is_a_third_of_the_run_and_stays_when_it_is_extended():
    resolved = resolve("pbt-sac-pendulum", ["pbt.rounds=31"])[0].resolved()
    assert resolve(resolved, ["pbt.rounds=90"])[0].pbt.warmup == 10
    assert resolve("pbt-sac-pendulum", ["pbt.warmup_rounds=0"])[0].pbt.warmup == 0


def test_ranges_can_be_edited_replaced_added_and_cleared():
    edits = ["pbt.space.log_alpha.low=-3", "pbt.space.actor_loss_weight={choices: [1, 2]}"]
    config = load(SAC, *edits, "pbt.space.tau={low: 0.01, high: 0.1}", "pbt.space.discount={low: 0.9, high: 1}")
    space = config.pbt.space
    assert space["log_alpha"].extremes == (-3, 0)
    assert space["actor_loss_weight"].choices == (1, 2)
    assert "tau" not in config.fixed()
    assert space["discount"].scale == "linear"
    assert load(SAC, "pbt.space={}").pbt.space == {}


def test_settings_with_a_surprising_effect_are_pointed_out():
    assert resolve(load(SAC).resolved())[1] == []
    assert "agent.decay_steps=null" in resolve(load(SAC).resolved(), ["pbt.rounds=99"])[1][0]
    assert load(SAC, "pbt.space.log_alpha.choices=[-3,-1]").pbt.space["log_alpha"].choices == (-3, -1)


def test_a_warm_up_that_leaves_no_copy_is_pointed_out():
    def notes(*overrides):
        return resolve(SAC, ["pbt.warmup_rounds=5", *overrides])[1]

    assert "nobody is copied" in notes("pbt.rounds=6")[0]
    assert notes("pbt.rounds=7") == notes("pbt.rounds=6", "pbt.exploit=none") == []


def test_a_setting_that_hides_a_variant_is_pointed_out():
    assert resolve(REBRAC, ["agent.variant=es"])[1] == []
    assert "actor_q" in resolve(load(REBRAC).resolved(), ["agent.variant=es"])[1][0]


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        ("pbt-sac-pendulm", "seed=0", "Did you mean 'pbt-sac-pendulum'"),
        ("missing.yaml", "seed=0", "no config file missing.yaml"),
        ("rebrac-maze2d", "seed=0", "data.path is not set"),
        (SAC, "population.sise=4", "Unknown key population.sise. Did you mean 'population.size'"),
        (SAC, "popluation.size=4", "Did you mean 'population'"),
        (SAC, "rounds=4", "Did you mean 'pbt.rounds'"),
        (SAC, "batch_size=4", "Did you mean 'agent.batch_size'"),
        (SAC, "agent.taus=1", "Did you mean 'agent.tau'"),
        (SAC, "agent.name=sacc", "Did you mean 'sac'"),
        (REBRAC, "agent.variant=dabt", "Did you mean 'dabt-tbc'"),
        (REBRAC, "pbt.space.variant={choices: [ess]}", "Did you mean 'es'"),
        (SAC, "pbt.explore=pertub", "Did you mean 'perturb'"),
        (SAC, "population.size", "key=value"),
        (SAC, "evn=null", "Did you mean 'env'"),
        (SAC, "agent.hidden_sizes={}", "agent.hidden_sizes must be a list"),
        (SAC, "pbt.space.tau={low:0.1,high:1}", "space after each colon"),
        (SAC, "pbt.space.tau={low: 1e-50, high: 1, scale: log}", "0 in 32 bits"),
        (SAC, "pbt.space.v_min={low: -5, high: 6}", "v_min .* must be below v_max"),
        (SAC, "fitness.method=fqe", "is for a run with no simulator"),
        (REBRAC, "data.reference_scores=hoper", "Did you mean 'hopper'"),
        (SAC, "seed=", "seed has no value"),
        (SAC, "seed.x=1", "seed"),
        (SAC, "population=4", "population must be a section"),
        (SAC, "population.size=0", "population.size: .*greater than 0"),
        (SAC, "population.size=2.5", "population.size: .*integer"),
        (SAC, "population.size=true", "population.size: .*true or false"),
        (SAC, "seed=1e12", "seed: .*32 bits"),
        (SAC, "agent.discount=1.5", "agent.discount: .*less than or equal to 1"),
        (SAC, "agent.tau=.nan", "agent.tau"),
        (SAC, "agent.hidden_sizes=64", "agent.hidden_sizes must be a list"),
        (SAC, "agent.hidden_sizes=[64,0]", "agent.hidden_sizes: .*greater than 0"),
        (SAC, "agent.hidden_sizes=[64", "not valid YAML"),
        (SAC, "agent.v_min=6", "v_min .* must be below v_max"),
        (SAC, "online.buffer_size=100", "online.buffer_size .* cannot hold"),
        ("pbt-ppo-cartpole", "data.path=d.h5", "data.path: ppo gathers its own data"),
        (SAC, "env=null", "acts in a simulator"),
        (SAC, "pbt.space.tau=0.1", "pbt.space.tau must be {low"),
        (SAC, "pbt.space.tau={low: 0.5, high: 0.1}", "pbt.space.tau: low .* must be below high"),
        (SAC, "pbt.space.tau={low: 0, high: 1, scale: log}", "log scale needs low above 0"),
        (SAC, "pbt.space.tau={low: 0.5, high: 2}", "pbt.space.tau: .*less than or equal to 1"),
        (SAC, "pbt.space.tau={choices: []}", "pbt.space.tau.choices"),
        (SAC, "pbt.space.discount_g.low=-1", "pbt.space.discount_g must be a number, 0 or more"),
        (SAC, "pbt.space.taus={choices: [0.1]}", "Did you mean 'tau'"),
        (SAC, "pbt.space.log_alfa=null", "Did you mean 'log_alpha'"),
        (SAC, "pbt.space.batch_size={choices: [32, 64]}", "batch_size changes a shape"),
        (SAC, "pbt.space.hidden_sizes={choices: [[8], [16]]}", "hidden_sizes changes a shape"),
        (REBRAC, "pbt.space.actor_q={low: 0, high: 2}", "give it choices"),
    ],
)
def test_bad_config_is_named(source, override, message):
    with pytest.raises(InputError, match=message):
        load(source, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "is empty"),
        (b"- a", "key: value"),
        (b"seed: 1\nseed: 2", "line 2: 'seed' is given twice"),
        (b"pbt.rounds: 1\npbt: {rounds: 2}", "pbt.rounds is given twice"),
        (b"seed: \xff", "UTF-8"),
        (b"base: bad.yaml", "its own base"),
        (b"seed: !!python/name:os.getcwd", "not valid YAML"),
        (b"env: null", "agent.name is missing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_bytes(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"agent.name": "sac", "grid.values.name": ["sac", "ppo"]}, "grid.values.name: .* Make a group for each"),
        ({"agent.tau": 0.1, "grid.values.tau": [0.1, 0.2]}, "agent.tau fixes what grid.values.tau varies"),
        (["grid.values.name=[sac, ppo]", "agent.name=sac"], "Make a group for each"),
    ],
)
def test_a_grid_is_never_dropped_for_a_key_beside_it(layer, message):
    with pytest.raises(InputError, match=message):
        resolve(SAC, layer)


OFFLINE = {"data.path": "some.h5", "pbt.rounds": 5, "pbt.updates_per_round": 640}
ONLINE = {"env": "gymnax:Pendulum-v1", "pbt.rounds": 5, "pbt.updates_per_round": 640}


@pytest.mark.parametrize(
    ("config", "key", "ends_at_zero"),
    [
        (OFFLINE | {"agent.name": "iql"}, "agent.actor_lr_decay_steps", True),
        (OFFLINE | {"agent.name": "bc"}, "agent.actor_lr_decay_steps", True),
        (OFFLINE | {"agent.name": "portfolio"}, "agent.actor_lr_decay_steps", True),
        (ONLINE | {"agent.name": "ppo"}, "agent.lr_decay_steps", True),
        (ONLINE | {"agent.name": "sac", "agent.end_lr": 3e-5}, "agent.decay_steps", False),
        (ONLINE | {"agent.name": "sac", "agent.end_lr": 0}, "agent.decay_steps", True),
    ],
)
def test_every_agents_schedule_follows_an_extension_or_is_refused_at_a_rate_of_zero(config, key, ends_at_zero):
    def stretched(given, rounds):
        stored = load(config, given).resolved()
        return schedules_to_stretch(load(stored), load(stored, {"pbt.rounds": rounds}))

    assert stretched({}, 9) == [key]
    assert stretched({}, 5) == stretched({key: 10**6}, 9) == []
    if ends_at_zero:
        with pytest.raises(InputError, match=f"{key}=null"):
            stretched({key: 100}, 9)
    else:
        assert stretched({key: 100}, 9) == []


@pytest.mark.parametrize(("section", "advice"), [("race", "race.survivors=null"), ("budget", "budget.KEY=null")])
def test_unsetting_a_whole_section_is_refused(section, advice):
    for override in (f"{section}=null", f"{section}=~", {section: None}):
        with pytest.raises(InputError, match=f"{section} is a section.*{advice}"):
            load(SAC, override)
