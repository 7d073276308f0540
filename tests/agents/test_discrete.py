"""The discrete heads, on a chain whose values can be solved exactly."""

import jax
import numpy as np
import pytest
from helpers import KEY
from numpy.testing import assert_allclose
from scipy import special
from structured import Cue, Lamps

import evorl_ext
from evorl_ext import Batch, InputError
from evorl_ext.agents import BC, IQL, SAC, Portfolio, ReBRAC
from evorl_ext.spaces import ObsSpec, Part

pytestmark = pytest.mark.usefixtures("optimised")
DISCOUNT, ALPHA = 0.8, 0.3
# Three states. Action 0 goes back to the first, 1 goes on and ends the episode from the last, and 2 stays.
REWARD = np.float32([[0.1, 0, 0.3], [0.2, -0.3, 0.6], [0, 1, 0.1]])
AFTER = np.array([[0, 1, 0], [0, 2, 1], [0, 0, 2]])
ENDS = np.float32([[0, 0, 0], [0, 0, 0], [0, 1, 0]])
LEGAL = np.array([[1, 1, 1], [1, 1, 0], [1, 1, 1]], bool)
OBS = np.float32(np.column_stack([LEGAL, np.eye(3)]))
STATE, ACTION = np.nonzero(LEGAL)
BATCH = Batch(OBS[STATE], ACTION, REWARD[LEGAL], OBS[AFTER[LEGAL]], ENDS[LEGAL])
SETTINGS = {"choices": (3,), "obs_spec": ObsSpec((Part("legal", (3,)), Part("at", (3,)))), "action_mask": "legal"}


def solved(value_of):
    q = np.zeros((3, 3))
    for _ in range(200):
        value = np.array([value_of(own[legal]) for own, legal in zip(q, LEGAL, strict=True)])
        q = REWARD + DISCOUNT * (1 - ENDS) * value[AFTER]
    return q


def trained(agent, hyperparams, updates=3000):
    def run():
        keys = jax.random.split(KEY, updates)
        return jax.lax.scan(lambda s, key: agent.update(key, s, BATCH, hyperparams), agent.init(KEY, hyperparams), keys)

    return jax.jit(run)()


@pytest.mark.parametrize(("critic", "twin_q"), [("categorical", "mean"), ("scalar", "min")])
def test_sac_finds_the_soft_values_and_the_policy_that_go_with_them(critic, twin_q):
    agent = SAC(6, 1, hidden_sizes=(32,), critic=critic, num_bins=41, **SETTINGS)
    values = {"discount": DISCOUNT, "log_alpha": np.log(ALPHA), "scale_rewards": False, "twin_q": twin_q, "tau": 0.1}
    hyperparams = SAC.Hyperparams(**values, peak_lr=5e-3, end_lr=0, decay_steps=3000, actor_period=1, v_min=-1, v_max=4)
    state, _ = trained(agent, hyperparams)
    q = solved(lambda own: ALPHA * special.logsumexp(own / ALPHA))
    found = agent.q_values(state.critics.variables, BATCH.obs, ACTION[:, None], hyperparams)
    assert_allclose(found.mean(axis=0), q[LEGAL], atol=0.01)

    explore = jax.jit(lambda obs: agent.explore(KEY, state, agent.init_carry(len(obs)), obs, hyperparams)[0])
    drawn = np.asarray(explore(np.repeat(OBS, 5000, axis=0))).reshape(3, -1)
    shares = (drawn[..., None] == np.arange(3)).mean(axis=1)
    assert_allclose(shares, special.softmax(np.where(LEGAL, q / ALPHA, -np.inf), axis=1), atol=0.025)
    assert shares[1, 2] == 0


def test_sac_aims_for_a_share_of_the_entropy_of_the_legal_actions():
    agent = SAC(6, 1, hidden_sizes=(32,), critic="scalar", **SETTINGS)
    _, metrics = trained(agent, SAC.Hyperparams(discount=DISCOUNT, entropy_share=0.6, peak_lr=5e-3, actor_period=1))
    assert metrics["entropy"][-100:].mean() == pytest.approx(0.6 * np.log(LEGAL.sum(axis=1)[STATE]).mean(), abs=0.02)


def test_iql_at_the_middle_expectile_finds_the_datas_own_values_and_is_greedy_for_them():
    agent = IQL(6, 1, hidden_sizes=(32,), **SETTINGS)
    rates = dict.fromkeys(("actor_lr", "critic_lr", "value_lr"), 2e-3)
    state, _ = trained(agent, IQL.Hyperparams(discount=DISCOUNT, expectile=0.5, tau=0.1, beta=10, **rates))
    q = solved(np.mean)
    assert_allclose(agent.q_values(state.critics.variables, BATCH.obs, ACTION[:, None]).mean(0), q[LEGAL], atol=0.02)
    assert agent.act(KEY, state, OBS).tolist() == np.where(LEGAL, q, -np.inf).argmax(axis=1).tolist()


def test_cloning_reaches_the_entropy_of_the_datas_actions():
    _, metrics = trained(BC(6, 1, hidden_sizes=(16,), **SETTINGS), BC.Hyperparams(actor_lr=1e-2), 300)
    assert metrics["actor_loss"][-1] == pytest.approx(np.log(LEGAL.sum(axis=1)[STATE]).mean(), abs=1e-3)


def test_ppo_with_a_memory_learns_what_no_policy_without_one_can():
    config = {"env": Cue, "population.size": 1, "pbt.rounds": 1, "pbt.updates_per_round": 1200, "fitness.episodes": 64}
    config |= {"agent": {"name": "ppo", "memory": "gru", "memory_size": 8, "hidden_sizes": [8], "lr": 1e-2}}
    workflow, inputs = evorl_ext.make_workflow(config, {"online": {"num_envs": 32, "rollout_steps": 10}})
    assert jax.jit(lambda: workflow.step(workflow.init(KEY, inputs))[1])().fitness[0] == 1  # guessing earns 0.5


def test_an_agent_that_does_not_fit_names_those_that_do():
    with pytest.raises(InputError, match=r"rebrac needs continuous ones. Use agent.name=bc or agent.name=iql"):
        ReBRAC(3, 1, choices=(2,))
    with pytest.raises(InputError, match=r"multi-discrete actions, and rebrac .* Use agent.name=bc or"):
        ReBRAC.of(evorl_ext.make_env(Lamps))
    with pytest.raises(InputError, match=r"rebrac needs continuous actions. Use iql or bc"):
        Portfolio(3, 1, choices=(2,)).init(KEY, Portfolio.Hyperparams())
    with pytest.raises(InputError, match="is for discrete actions"):
        SAC(3, 1, action_mask="legal")
