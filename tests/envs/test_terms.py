"""Formulas over a step, the simulators that work them out, and parameters that are drawn for each episode."""

import carts
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from carts import STEPS, Cart, HostCart
from helpers import KEY

from evorl_ext import InputError, make_env
from evorl_ext.build.simulator import baselines_of, build_simulator, controller_of, history_for
from evorl_ext.config.resolve import resolve
from evorl_ext.envs.step_formulas import StepExpression, Transition, example_step, names_of
from evorl_ext.envs.with_history import for_training
from evorl_ext.networks.normalize import Scaling
from evorl_ext.spaces import Box, ObsSpec, Part
from evorl_ext.workflows.trainer import Task

SPEC = ObsSpec((Part("temp", ()), Part("arm/joints", (3,)), Part("air flow", ())))
INFO = {"yield": np.float32([4, 5]), "a b": np.float32([1, 0])}
OBS = np.float32([[350, 1, 2, 3, 9], [370, -1, -2, -3, 8]])
STEP = Transition(
    OBS, np.float32([[1, -2], [0, 3]]), np.ones((2, 2), "f"), np.float32([10, 20]), OBS + 1, OBS[:, 0] > 360, INFO
)
KINDS = pytest.mark.parametrize("env", [Cart, HostCart])


def expression(text):
    names = names_of(SPEC, 2, [*INFO, "rare"])
    return StepExpression("objective", text, names, example_step(SPEC, Box(-np.ones(2), np.ones(2)), INFO))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("info.yield", [4, 5]),
        ("info['yield'] + info.`a b` + info.rare", [5, 5]),
        ("-abs(next_obs.temp - 350)", [-1, -21]),
        ("next(obs.temp) - obs[0]", [1, 1]),
        ("next_obs.temp > 360 and not terminated", [0, 0]),
        ("340 < obs.temp <= 350 or reward in (20, 30)", [1, 1]),
        ("abs(action - last_action)", [3, 3]),
        ("abs(action) > 0.5", [2, 1]),
        ("reward - 1e-1 * sum(square(action))", [9.5, 19.1]),
        ("obs.arm.joints[-1] * obs.`air flow`", [27, -24]),
        ("obs[1:3] * action", [-3, -6]),
        ("-100 if terminated else max(action[0], action[1], 0.5)", [1, -100]),
        ("2 * pi", [2 * np.pi] * 2),
    ],
)
def test_an_expression_gives_the_same_number_on_the_host_and_compiled(text, values):
    assert expression(text)(STEP, np).tolist() == pytest.approx(values)
    assert jax.jit(lambda step: expression(text)(step, jnp))(STEP).tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("info.yeild", "Did you mean 'info.yield'.*next_obs.temp"),
        ("speed", "The names are reward, terminated, obs, obs.temp"),
        ("obs[5]", "obs has 5 entries"),
        ("obs[3:9]", "obs has 5 entries"),
        ("reward - square(action)", "Say what to add up"),
        ("square(action) + sum(obs)", "Say what to add up"),
        ("obs - action", "different sizes"),
        ("next(action)", "Only an observation"),
        ("obs.temp >", "cannot be read"),
        ("obs.temp == 'hot'", "names 'hot'|holds text"),
        ("__import__('os').getcwd()", "is not arithmetic|cannot be read"),
        ("obs.__class__", "no such number"),
        ("obs.sum()", "is not arithmetic"),
        ("(lambda: 1)()", "is not arithmetic|cannot be read"),
        ("[x for x in obs]", "is not arithmetic|cannot be read"),
        ("__name0", "no such number"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_key(text, message):
    with pytest.raises(InputError, match=f"^objective: .*({message})"):
        expression(text)


def configured(env, **keys):
    config = resolve("pbt-sac-pendulum", {"env": env, "env_options.max_steps": STEPS, "pbt.rounds": 1} | keys)[0]
    return config, build_simulator(config)


def stepped(simulator, actions, count=1):
    """The observations and the outcomes of so many environments, through resets."""
    envs = simulator.open_batch(simulator.episode_keys(KEY, count).first, restarts=True)
    keys = np.asarray(jax.random.key_data(jax.random.split(KEY, (len(actions), count))))
    steps = [(envs.obs, envs.step(key, np.full((count, 1), a, "f"))) for key, a in zip(keys, actions, strict=True)]
    return jax.tree.map(lambda *by_step: np.stack(by_step), *((obs, out._replace(extras=None)) for obs, out in steps))


@KINDS
@pytest.mark.parametrize("jerk", ["abs(action - last_action)", carts.jerk])
def test_a_step_gives_the_objective_the_terms_and_the_costs(env, jerk):
    wanted = {"objective": "info.yield", "reward.terms": {"own": "reward", "far": "next_obs.place"}}
    config, simulator = configured(env, **wanted, limits={"jerk": {"cost": jerk, "at_most": 1}})
    trained_in = for_training(simulator, history_for(config, simulator))
    obs, outcome = stepped(trained_in, [2, 9, 0, 0, 0, 2])  # 9 is past the bound, and the last begins anew
    assert outcome.reward.ravel().tolist() == [4, 6, 0, 0, 0, 4]
    assert outcome.terms[:, 0].T.tolist() == [[2, 3, 0, 0, 0, 2], [2, 5, 5, 5, 5, 2], [1, 1, 3, 0, 0, 1]]
    assert outcome.costs.ravel().tolist() == [1, 1, 3, 0, 0, 1]
    assert obs[:, 0, -1].tolist() == [1, 2, 3, 0, 0, 1]
    assert outcome.next_obs[:, 0, -1].tolist() == [2, 3, 0, 0, 0, 2]
    assert simulator.obs_dim == 2


def test_a_key_of_info_that_comes_only_at_the_end_is_found():
    config, simulator = configured(HostCart, objective="info.bonus")
    assert stepped(simulator, [0] * STEPS)[1].reward.ravel().tolist() == [0, 0, 0, 0, 7]
    assert history_for(config, simulator) is None


@KINDS
def test_a_wrong_name_lists_the_simulators_own(env):
    with pytest.raises(InputError, match=r"limits.hot.cost.*'obs.temp'.*obs.place.*info.gain, info.yield"):
        configured(env, limits={"hot": {"cost": "obs.temp > 1", "at_most": 0}})


def test_a_function_that_cannot_be_traced_is_for_the_host():
    with pytest.raises(InputError, match=r"objective.*cannot be traced.*on_host"):
        configured(Cart, objective=carts.branching)
    _, simulator = configured(Cart, objective=carts.branching, **{"env_options.on_host": True})
    assert stepped(simulator, [0.6] * 3)[1].reward.ravel().tolist() == [0, 1, 1]


@KINDS
def test_a_term_that_is_not_finite_is_named_before_training(env):
    config, simulator = configured(env, **{"reward.terms": {"fine": "reward", "risky": "log(action)"}})
    with pytest.raises(InputError, match=r"reward\.terms\.risky is NaN or infinite"):
        baselines_of(config, simulator)


@KINDS
def test_a_baseline_outside_the_limits_is_no_bar(env):
    baselines = baselines_of(*configured(env, limits={"push": {"cost": "abs(action)", "at_most": 5.5}}))
    assert (baselines.action, baselines.constant.mean, baselines.outside) == ([1], 5, ("random",))
    assert list(baselines.bars) == ["constant"]


@KINDS
def test_a_controller_gets_an_instance_for_each_episode_and_fills_a_buffer(env):
    jerk = {"jerk": {"cost": "abs(action - last_action)", "at_most": 1}}
    config, simulator = configured(env, compare_with="carts:Ramp", limits=jerk)
    controller, history = controller_of(config, simulator), history_for(config, simulator)
    played = controller.score(KEY, 50, 40)
    assert (played.returns.tolist(), played.costs.ravel().tolist()) == ([5] * 40, [3] * 40)
    task = Task(Scaling.of(for_training(simulator, history)), rewards=(10, 1), history=history)
    rows = controller.rows(KEY, 2, task, 0)
    assert rows[:2, -3].tolist() == [1, 6]  # with the scale and the shift of a dataset's rewards
    last_action, action, reward, jerk, ends = rows[:, [2, 6, 7, 8, -1]].T.reshape(5, 2, STEPS)[:, 1].tolist()
    assert (last_action, action) == ([1, 0, 0.5, 1, 1.5], [-0.5, -0.25, 0, 0.25, 0.5])
    assert (reward, jerk, ends) == ([0, 0.5, 1, 1.5, 2], [1, 0.5, 0.5, 0.5, 0.5], [0, 0, 0, 0, 1])


@pytest.mark.parametrize(
    ("name", "message"),
    [("carts:ramp_with_a_global", "has a memory"), ("carts:jerk", "fails: AttributeError"), ("carts:STEPS", "a class")],
)
def test_a_controller_that_would_be_scored_wrongly_is_refused(name, message):
    with pytest.raises(InputError, match=f"compare_with.*{message}"):
        controller_of(*configured(HostCart, compare_with=name)).score(KEY, 3, 3)


@KINDS
def test_a_parameter_holds_for_an_episode_and_is_drawn_anew_for_the_next(env):
    _, simulator = configured(env, **{"env_options.randomize.gain": {"low": 2, "high": 4}})
    obs, outcome = stepped(simulator, [1] * 2 * STEPS, count=16)
    gains = outcome.reward.reshape(2, STEPS, 16)
    assert (gains == gains[:, :1]).all()
    assert len(np.unique(gains)) == 32
    assert 2 <= gains.min() < 2.5 < 3.5 < gains.max() <= 4
    assert (outcome.reward == stepped(simulator, [1] * 2 * STEPS, count=16)[1].reward).all()
    assert (obs[0] == stepped(configured(env)[1], [1], count=16)[0][0]).all()  # the first states stay


@pytest.mark.parametrize(("env", "name"), [("gymnax:Pendulum-v1", "g"), ("gymnasium:Pendulum-v1", "g")])
def test_a_drawn_parameter_is_the_librarys_own(env, name):
    drawn = configured(env, **{f"env_options.randomize.{name}": {"low": 3, "high": 3}})[1]
    given, usual = configured(env, **{f"env_options.kwargs.{name}": 3.0})[1], configured(env)[1]
    ours, theirs, others = (stepped(simulator, [1, 1])[1].next_obs for simulator in (drawn, given, usual))
    assert ours == pytest.approx(theirs, abs=1e-6)
    assert ours != pytest.approx(others, abs=1e-3)


def test_braxs_parameters_are_factors():
    """This backend ignores masses as they are written."""
    env = make_env("brax:inverted_pendulum", backend="positional")

    @jax.jit
    def pushed(factors):
        varied = env.varied(factors)
        return varied.advance(KEY, varied.start(KEY)[0], jnp.ones(1))[1][2]

    def speed(**factors):
        return float(
            pushed({name: np.float32(factors.get(name, 1)) for name in ("mass", "friction", "gear", "gravity")})
        )

    assert speed(gear=2) == pytest.approx(2 * speed(), rel=0.1)
    assert speed(mass=2) == pytest.approx(speed() / 2, rel=0.1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gymnax:Pendulum-v1", "no amount 'weight'. Choose from: .*max_torque"),
        ("gymnasium:Pendulum-v1", "cannot make .*weight"),
        (Cart, "cannot take weight"),
        (HostCart, "cannot make .*weight"),
    ],
)
def test_a_parameter_that_does_not_exist_is_named(env, message):
    with pytest.raises(InputError, match=f"env_options.randomize: .*{message}"):
        configured(env, **{"env_options.randomize.weight": {"low": 1, "high": 2}})


@pytest.mark.parametrize(
    ("env", "name", "keys"),
    [("gymnax:CartPole-v1", "masscart", {}), ("brax:hopper", "damping", {"env_options.backend": "spring"})],
)
def test_a_parameter_that_would_change_nothing_is_refused(env, name, keys):
    with pytest.raises(InputError, match=f"randomize.{name}.* reads? it"):
        configured(env, **keys, **{f"env_options.randomize.{name}": {"low": 1, "high": 2}})


def test_a_users_code_gets_an_observation_in_the_simulators_own_form():
    spec = ObsSpec((Part("0", (), options=(0, 5)), Part("1/a", (2,)), Part("1/b", (4, 4), "uint8")))
    card, rest = spec.nested(np.arange(3, 22, dtype="f"))
    assert ({3: "found"}[card], rest["a"].tolist(), rest["b"].dtype, rest["b"].shape) == (
        "found",
        [4, 5],
        "uint8",
        (4, 4),
    )


@pytest.mark.parametrize("action", [2, 0.7])
def test_a_controllers_choice_must_be_one_of_the_options(action):
    controller = controller_of(*configured("gymnasium:CartPole-v1", compare_with=lambda obs: action))
    with pytest.raises(InputError, match="the options go from"):
        controller.score(KEY, 1, 1)
