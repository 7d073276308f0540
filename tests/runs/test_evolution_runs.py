import jax
import numpy as np
import pytest
from helpers import KEY, read_lines
from numpy.testing import assert_allclose

import evorl_ext
from evorl_ext import InputError
from evorl_ext.config.resolve import resolve
from evorl_ext.envs.make import make_env
from evorl_ext.reporter import Reporter
from evorl_ext.runs.saved_policy import evaluate_run

GA, ES = "ga-rnn-cartpole", "es-rnn-pendulum"
SMALL = ["population.size=6", "evolution.generations=12", "fitness.episodes=3", "fitness.test_episodes=400"]


def own_loop(policy, env, key):
    """An episode's return, played as a user would."""

    def step(carry, key):
        state, memory, running = carry
        action, memory = policy(state.obs, memory)
        state, outcome = env.step(key, state, action)
        return (state, memory, running & ~outcome.done), outcome.reward * running

    env_key, policy_key, key = jax.random.split(key, 3)
    first = (env.reset(env_key), policy.reset(policy_key), True)
    return jax.lax.scan(step, first, jax.random.split(key, env.max_steps))[1].sum()


@pytest.mark.parametrize(
    ("preset", "env", "hidden", "finalists"),
    [(GA, "gymnax:CartPole-v1", [1, 3], 6), (ES, "gymnax:Pendulum-v1", [], 7)],
)
def test_a_saved_policy_scores_what_the_run_reported(tmp_path, preset, env, hidden, finalists):
    run = evorl_ext.train(preset, [*SMALL, f"env_options.hide_obs={hidden}"], out=tmp_path)
    summary, lines = run.summary, read_lines(tmp_path)
    assert [line["round"] for line in lines] == list(range(1, 13))
    assert {len(line["fitness"]) for line in lines} == {len(line["parent"]) for line in lines} == {6}
    assert np.ptp(np.diff([line["seconds"] for line in lines[:6]])) < 3e-4  # one call, spread evenly
    assert summary["env_steps"] == sum(line["env_steps"] for line in lines)
    assert len(summary["final_fitness"]) == finalists
    assert np.argmax(summary["final_fitness"]) == summary["best_member"]

    again = evaluate_run(tmp_path, None, None, None, Reporter())
    assert again["mean_return"] == pytest.approx(summary["test_return"], rel=1e-5)
    policy, env = evorl_ext.load_policy(tmp_path), make_env(env, hide_obs=hidden)
    returns = jax.jit(jax.vmap(lambda key: own_loop(policy, env, key)))(jax.random.split(KEY, 400))
    assert returns.mean() == pytest.approx(summary["test_return"], abs=6 * summary["test_standard_error"])

    carry = policy.reset(KEY)
    assert jax.jit(policy)(np.zeros(env.obs_dim), carry)[1].stats.samples == carry.stats.samples + 1 > 12
    with pytest.raises(InputError, match=f"size {env.obs_dim}"):
        policy(np.zeros(4), carry)


def test_hidden_entries_are_left_out_of_every_observation():
    whole, part = make_env("gymnax:CartPole-v1"), make_env("gymnax:CartPole-v1", hide_obs=[3, 1])
    assert_allclose(part.reset(KEY).obs, whole.reset(KEY).obs[::2])
    after = [env.step(KEY, env.reset(KEY), np.int32(1))[1].next_obs for env in (part, whole)]
    assert_allclose(after[0], after[1][::2])


def test_a_new_strategy_starts_from_its_own_settings():
    config, notes = resolve(ES, ["evolution.settings.std_init=0.3", "evolution.strategy=snes"])
    assert config.evolution.settings.std_init == 0.3
    assert config.evolution.settings.learning_rate == 1
    assert "dropped" in notes[0]
    assert resolve(ES, ["evolution.strategy=open_es"])[0] == resolve(ES)[0]
    assert resolve(GA, ["evolution.strategy=sep_cma_es"])[0].evolution.strategy == "sep_cma_es"


def test_full_cma_on_many_weights_gets_a_warning_with_its_cost(capsys):
    evorl_ext.make_workflow(GA, ["evolution.strategy=cma_es", "agent.hidden_size=8"])
    assert "cma_es" not in capsys.readouterr().err
    evorl_ext.make_workflow(GA, ["evolution.strategy=cma_es"])
    assert "2,902 x 2,902 matrices (67 MB)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        (GA, "evolution.strategy=pgpee", "Did you mean 'pgpe'"),
        (ES, "evolution.settings.std_int=1", "Did you mean 'evolution.settings.std_init'"),
        (ES, "evolution.std_init=1", "Did you mean 'evolution.settings.std_init'"),
        (ES, "evolution.settings.std_lr=1", "Unknown key evolution.settings.std_lr"),
        (ES, "evolution.settings.std_init=0", "evolution.settings.std_init: .*greater than 0"),
        (GA, "evolution.settings.std_init=1", "For ga, set evolution.mutation_std"),
        (ES, "evolution.mutation_std=1", "mutation_std is for ga"),
        (ES, "population.size=7", "must be even"),
        (ES, "evolution.strategy=snes population.size=3", "at least 4"),
        (GA, "population.size=1", "at least 2"),
        (ES, "evolution.mem_transfer=true", "evolution.mem_transfer: open_es"),
        (GA, "evolution.env_transfer=true", "needs evolution.eval_steps"),
        (GA, "evolution.mem_transfer=true agent.network=mlp", "no hidden state"),
        (GA, "env_options.hide_obs=[4]", "index 4 is out of range"),
        (GA, "env_options.hide_obs=[0,1,2,3]", "hides every entry"),
        (GA, "agent.hidden_sizes=[8]", "Did you mean 'agent.hidden_size'"),
        (GA, "env=null", "acts in a simulator"),
        (GA, "pbt.rounds=3", "section of PBT runs"),
    ],
)
def test_bad_input_is_named(preset, overrides, message):
    with pytest.raises(InputError, match=message):
        evorl_ext.make_workflow(preset, overrides.split())
