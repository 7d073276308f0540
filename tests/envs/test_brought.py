"""Simulators as people bring them: with no time limit, with structured actions, grids and text, or as objects."""

import brought
import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulators
from gymnax.wrappers import FlattenObservationWrapper
from helpers import KEY, Counter

import evorl_ext
from evorl_ext import Box, Discrete, InputError, make_env, words
from evorl_ext.action_parts import composed, flattened, nested
from evorl_ext.envs.horizon import Episode, horizon_for
from evorl_ext.envs.with_history import for_training
from evorl_ext.networks.history import Recent
from evorl_ext.spaces import ObsSpec, Part
from evorl_ext.workflows.baselines import random_action


@pytest.mark.parametrize(
    ("episodes", "horizon"),
    [
        ([(7, "terminated"), (250, "truncated"), (250, "truncated")], 250),
        ([(60, "terminated")] * 12, 240),
        ([(80, "terminated"), (3000, None)], 1000),
        ([(8, "terminated"), (30, "terminated")], 1000),  # a good policy may last far longer
        ([(57, "terminated"), (211, "terminated")], 3000),
        ([(64, "truncated"), (128, "truncated")], 2000),  # its own limit varies
    ],
)
def test_a_horizon_follows_from_how_episodes_end(episodes, horizon):
    assert horizon_for([Episode(*each) for each in episodes])[0] == horizon


def test_episodes_are_measured_where_there_is_no_time_limit():
    env = make_env(brought.Plant)
    assert (env.max_steps, "cuts its own episodes short after 4 steps" in env.reading_notes[0]) == (4, True)
    assert make_env(Counter(max_steps=0, terminate_at=30)).max_steps == 120
    assert make_env(brought.Plant, max_steps=2).reading_notes == ()
    assert make_env(simulators.Corridor, action_mask="action_mask").max_steps == 100  # it refuses illegal actions


def test_an_episode_that_never_ends_is_cut_and_not_terminated():
    env = make_env(simulators.Kiln)
    assert "had not ended after 3,000 steps" in env.reading_notes[0]
    data = evorl_ext.collect(env, KEY, 1)
    assert (len(data), data.terminated.sum()) == (1000, 0)


def test_an_action_goes_to_one_vector_and_back():
    space = composed({"pump": Discrete(3, 1), "rest": (Box.within([0, 0], [1, 9], "int32"), Box.within(-1, 1))})
    assert (space.choices, space.low.tolist(), space.high.tolist()) == ((3,), [0, 0, -1, 1], [1, 9, 1, 3])
    action = nested(space.parts, np.float32([[0.2, 6.7, 0.5, 2.1]]))
    assert jax.tree.map(np.ndarray.tolist, action) == {"pump": [2], "rest": ([[0, 7]], [[0.5]])}
    assert flattened(space.parts, action).tolist() == [[0, 7, 0.5, 2]]
    with pytest.raises(InputError, match="has no 'pump'"):
        flattened(space.parts, {"rest": action["rest"]})
    drawn = jax.vmap(lambda key: random_action(key, space, None, None))(jax.random.split(KEY, 3000))
    np.testing.assert_allclose(np.bincount(np.int32(drawn[:, 3]))[1:] / 3000, 1 / 3, atol=0.04)


class Valves(evorl_ext.Env):
    actions, max_steps = {"valve": Box([0.0], [2.0]), "pump": Discrete(3)}, 2

    def start(self, key):
        return 0, jnp.zeros(1)

    def advance(self, key, state, action):
        assert (action["pump"].dtype, action["pump"].shape) == (jnp.int32, ())
        return state, jnp.zeros(1), 10 * action["pump"] + action["valve"][0], False


def test_an_env_of_ones_own_gets_its_dict():
    env = make_env(Valves)
    for action in ({"valve": [5.0], "pump": 1}, jnp.array([2.0, 1.2])):
        assert env.step(KEY, env.reset(KEY), action)[1].reward == 12


def test_grids_and_texts_are_read_for_what_they_are():
    env = make_env("gymnasium:brought:Board-v0")
    parts = {part.name: part for part in env.obs_spec.parts}
    assert (list(parts), parts["grid"].is_grid, parts["order"].is_text) == (["order", "room", "grid"], True, True)
    assert any("'title' is text that did not change" in note for note in env.reading_notes)
    assert not make_env("gymnasium:brought:Board-v0", kwargs={"most": 200}).obs_spec.parts[-1].is_grid
    as_before = make_env("gymnasium:brought:Board-v0", inspect_obs=False).obs_spec
    assert [(part.name, part.top) for part in as_before.parts] == [("room", 1), ("grid", 255)]


def test_words_keep_their_order_and_an_exported_file_says_how_to_count_them():
    one, other = words.encoded(["Red key, blue box", "blue key, red box"])
    assert (one.sum(), np.array_equal(one, other), words.encoded("").sum()) == (7, False, 0)
    exec(f"import re, zlib\nimport numpy as np\n{words.AS_PYTHON}", names := {})
    np.testing.assert_array_equal(names["words"]("RED key; blue box"), one)


@pytest.mark.parametrize("env", [Counter, simulators.Walk])
def test_a_policy_sees_the_history_that_it_trained_on(env):
    env = make_env(env, max_steps=3)
    history = Recent.of(env.obs_spec, env.actions, 2)
    first = env.episode_keys(KEY, 1).first
    plain, twin = env.open_batch(first, True), for_training(env, history).open_batch(first, True, "twin")
    keys, carry = np.zeros((1, 2), np.uint32), np.zeros(1 + history.size, "f")
    for action in np.float32([0.1, -0.2, 0.3, 0.2, 0.1]).reshape(-1, 1, 1):
        obs = plain.obs[0]
        np.testing.assert_allclose(twin.obs[0], history.stacked(carry, obs), atol=1e-6)
        carry, outcome = history.carry(carry, obs, action), plain.step(keys, action)
        np.testing.assert_allclose(twin.step(keys, action).next_obs[0], history.stacked(carry, outcome.next_obs[0]))
        carry = carry * ~outcome.done[0]


def test_a_history_holds_changes_and_leaves_out_what_the_actor_may_not_see():
    spec = ObsSpec((Part("a", (1,)), Part("secret", (1,)), Part.of("picture", (4, 4), "uint8")))
    history, carry = Recent.of(spec, Box.within(0, 2), 2, but=["secret"]), np.zeros(5, "f")
    for reading, action in ((10, 0.5), (13, 1.5)):
        carry = history.carry(carry, np.full(18, reading, "f"), np.float32([action]))
    assert history.stacked(carry, np.full(18, 20, "f"))[:7].tolist() == [20, 20, 7, 1.5, 3, 0.5, 20]


def test_an_object_stands_for_its_name():
    own = Counter(max_steps=9)
    own.goals = own.notes = "the user's own"
    assert make_env(make_env("gymnasium:brought:Seek-v0")).hindsight_goals.desired == slice(1, 2)
    assert (make_env(own, max_steps=4).max_steps, own.max_steps) == (4, 9)
    env, params = gymnax.make("Pendulum-v1")
    assert make_env((env, params.replace(max_steps_in_episode=7))).max_steps == 7
    assert make_env(env).max_steps == make_env(lambda: env).max_steps == 200
    pendulum = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    pendulum.unwrapped.g = 0.0
    data = evorl_ext.collect(make_env(pendulum), KEY, 2)
    np.testing.assert_allclose(data.next_obs[:, 2] - data.obs[:, 2], 0.15 * data.action[:, 0], atol=1e-5)


def test_objects_that_would_mislead_are_refused():
    hopper = gymnasium.make("Hopper-v5")
    assert make_env(hopper).obs_dim == 11
    hopper.unwrapped.model.opt.gravity[2] = -1
    with pytest.raises(InputError, match="a copy loses what was changed"):
        make_env(hopper)
    with pytest.raises(InputError, match="FlattenObservationWrapper would have no effect"):
        make_env(FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0]))
    with pytest.raises(InputError, match="is made already"):
        make_env(Counter(), kwargs={"max_steps": 2})
    with pytest.raises(InputError, match="gives a dict"):
        make_env(lambda: {})
