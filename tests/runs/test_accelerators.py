"""What can be checked of a GPU or a TPU without one: the lowered step, rounded products, and what crosses devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, TINY, TINY_SAC, built, random_batch, traced_round
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_array_equal
from processes import policy_bytes, record

import evorl_ext
from evorl_ext.agents import SAC
from evorl_ext.backend import control
from evorl_ext.envs.pool import for_a_round
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network
from evorl_ext.networks.trunk import Trunk
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler
from evorl_ext.spaces import ObsSpec
from evorl_ext.storage import checkpoints
from evorl_ext.storage.folder import RunFolder

BRAX = ["env=brax:inverted_pendulum", "env_options.backend=spring", "agent.actor_hidden_sizes=[8]"]
DATA = [*TINY, "data.collect_episodes=2"]
RUNS = {
    "sac": ["pbt-sac-pendulum", *TINY_SAC],
    "discrete-sac": ["pbt-paramsac-pendulum", *TINY, "env=gymnax:CartPole-v1"],
    "flash": ["pbt-sac-pendulum", *TINY, "agent.network=flash"],
    "brax": ["pbt-flashsac-hopper", *TINY, *BRAX],
    "ppo": ["pbt-ppo-cartpole", *TINY],
    "gru": ["pbt-ppo-cartpole", *TINY, "agent.memory=gru"],
    "rebrac": ["pbt-rebrac-pendulum", *DATA, "fitness.method=fqe", "pbt.explore=pb2"],
    "long-episodes": ["pbt-ppo-cartpole", *TINY, "env_options.max_steps=2500"],
    "iql": ["pbt-iql-pendulum", *DATA],
    "bc": ["pbt-bc-pendulum", *DATA],
    "race": ["auto", *DATA, "env=gymnax:Pendulum-v1"],
    "ga": ["ga-rnn-cartpole", "agent.network=gru"],
    "es": ["es-rnn-pendulum", "population.size=6"],
}
# The condition of a loop that counts to a number which is known as it is compiled.
COUNTED = re.compile(
    r"cond \{\s*(%\S+) = stablehlo.constant dense<\d+>[^\n]*\s*"
    r"(%\S+) = stablehlo.compare +LT, %iterArg\S*, \1,[^\n]*\s*stablehlo.return \2 "
)


def as_on_an_accelerator(name, *more):
    return built(RUNS[name][0], [*RUNS[name][1:], "population.layout=vmap", *more])


@pytest.mark.parametrize("name", RUNS)
def test_a_sharded_step_lowers_with_no_trip_to_the_host(name, monkeypatch, fresh_programs):
    experiment = as_on_an_accelerator(name, "population.devices=2")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # networks have a form of their own on a CPU
    traced = traced_round(experiment)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "dot_general" in text
        assert "f64" not in text
        assert "callback" not in text
        # An empty constant that goes into `shard_map` crashes jax 0.11.2. brax keeps its own inside its step.
        assert name == "brax" or "constant dense<> " not in text
        assert text.count("stablehlo.while") == len(COUNTED.findall(text))
        # brax sums forces by a scatter, and evosax ranks by one of integers.
        loose = re.findall(r'"stablehlo.scatter"[^\n]*unique_indices = false[^\n]*\n[^\n]*\n\s*([^\n]*)', text)
        assert name == "brax" or not [own for own in loose if name != "es" or "f32" in own]


class SlowToReset(evorl_ext.Env):
    """Its reset is long, as a physics engine's is, and nothing else takes an arcsinh. An episode is one step."""

    actions, max_steps = evorl_ext.Box(-1.0, 1.0), 1

    def start(self, key):
        place = jax.lax.asinh(jax.random.uniform(key, (1,)))
        for _ in range(600):
            place = jax.lax.neg(place)
        return place, place

    def advance(self, key, place, action):
        return place + 9, place + 9, action[0], False


def resets_in_loops(jaxpr, in_loop=False):
    """For each arcsinh, whether a loop holds it."""
    for eqn in jaxpr.eqns:
        if eqn.primitive.name == "asinh":
            yield in_loop
        for inner in jaxprs_in_params(eqn.params):
            yield from resets_in_loops(inner, in_loop or eqn.primitive.name in ("scan", "while"))


@pytest.mark.parametrize("name", ["sac", "ppo"])
@pytest.mark.parametrize(("backend", "in_loops"), [("gpu", {False}), ("cpu", {False, True})])
def test_an_accelerator_draws_costly_first_states_before_its_steps(name, backend, in_loops, monkeypatch):
    experiment = as_on_an_accelerator(name, "population.devices=1", {"env": SlowToReset})
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    workflow, inputs = experiment.workflow, experiment.inputs_for(experiment.config, None)
    traced = jax.make_jaxpr(lambda inputs: workflow.train(workflow.init(KEY, inputs)))(inputs)
    assert set(resets_in_loops(traced.jaxpr)) == in_loops


def test_a_pool_gives_varied_first_states_and_new_ones_each_round(monkeypatch):
    env = evorl_ext.make_env(SlowToReset)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    @jax.jit
    def one_round(key):
        step = jax.vmap(for_a_round(env, key, num_envs=1).step_and_reset, (0, None, None))
        return step(jax.random.split(key, 50), env.reset(key), jnp.zeros(1))

    (first, outcome), (second, _) = one_round(KEY), one_round(jax.random.key(1))
    assert (outcome.next_obs > 8).all()
    assert (abs(first.obs) < 1).all()
    assert not first.time.any()
    assert len(np.unique(first.obs)) > 25
    assert not np.isin(second.obs, first.obs).all()
    cheap = evorl_ext.make_env("gymnax:Pendulum-v1")
    assert for_a_round(cheap, KEY, num_envs=1) is cheap


def test_an_accelerator_trains_with_its_own_convolution_and_saves_a_policy_of_products(monkeypatch):
    trunk = Trunk(ObsSpec.of(np.zeros((20, 16, 3), np.uint8)))
    network = Network(MLP((4,), 2), (trunk.spec.size,), tuned=True, trunk=trunk)
    variables, images = network.init(KEY), jax.random.uniform(KEY, (2, trunk.spec.size), maxval=255)
    on_a_cpu = network.apply(variables, images)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "conv_general" in str(jax.make_jaxpr(network.apply)(variables, images))
    assert "conv_general" not in str(jax.make_jaxpr(network.for_policy().apply)(variables, images))
    np.testing.assert_allclose(network.apply(variables, images), on_a_cpu, atol=1e-5)


@pytest.mark.parametrize("name", ["sac", "ga"])
def test_a_runs_round_writes_over_its_members_and_its_buffer(name):
    experiment, compiler = (
        built(RUNS[name][0], RUNS[name][1:]),
        Compiler(Reporter(), shares=True),
    )
    workflow, inputs = experiment.workflow, experiment.inputs(experiment.config)
    state = compiler.run(workflow.start(0, inputs, plays=True))._replace(inputs=inputs)
    workflow.advance(state, 1, compiler.run)
    large = jax.tree.leaves((state.members, getattr(state, "buffer", None)))
    assert sum(leaf.nbytes for leaf in large if leaf.is_deleted()) > 0.9 * sum(leaf.nbytes for leaf in large)


def test_a_step_that_is_exported_from_a_cpu_gets_an_accelerators_forms():
    traced = traced_round(as_on_an_accelerator("sac", "population.devices=1"))
    cuda, cpu = (traced.lower(lowering_platforms=(own,)).as_text() for own in ("cuda", "cpu"))
    assert cuda.count("stablehlo.while") == len(COUNTED.findall(cuda))
    assert "unique_indices = false" not in cuda
    assert cpu.count("stablehlo.while") > len(COUNTED.findall(cpu))
    assert "unique_indices = false" in cpu


def use_an_accelerators_forms(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *given, cpu, default: default(*given))


@pytest.mark.parametrize("limit", [30, 1001])
def test_an_accelerators_loops_give_what_a_cpus_do(limit, monkeypatch):
    env, agent = evorl_ext.make_env("gymnax:CartPole-v1", max_steps=limit), SAC(4, 1, choices=(2,), hidden_sizes=(4,))

    def play():
        episodes = evorl_ext.run_episodes(env, agent.policy(agent.init(KEY, SAC.Hyperparams())), KEY, 8)
        return episodes, jax.vmap(lambda flag: control.when(flag, jnp.cos, 0.0))(jnp.array([True, False]))

    on_a_cpu = jax.jit(lambda: play())()
    use_an_accelerators_forms(monkeypatch)
    jax.tree.map(assert_array_equal, jax.jit(lambda: play())(), on_a_cpu)
    assert on_a_cpu[0].lengths.max() < 30


def test_members_side_by_side_skip_the_stretches_that_none_of_them_needs(monkeypatch):
    use_an_accelerators_forms(monkeypatch)

    def steps_taken(needed):
        return control.until_done(lambda time: time < needed, lambda time: time + 1, jnp.int32(0), most=9000)

    assert jax.jit(jax.vmap(jax.vmap(steps_taken)))(jnp.array([[5, 1500], [0, 7]])).tolist() == [[2000] * 2] * 2


def products(jaxpr):
    for eqn in jaxpr.eqns:
        yield from (
            [eqn.params["precision"]] * (eqn.primitive.name == "dot_general") if "precision" in eqn.params else ()
        )
        for inner in jaxprs_in_params(eqn.params):
            yield from products(inner)


def test_physics_asks_for_full_precision_and_networks_for_what_is_set():
    env, highest = evorl_ext.make_env("brax:inverted_pendulum", backend="spring"), (jax.lax.Precision.HIGHEST,) * 2
    assert set(products(jax.make_jaxpr(lambda key: env.step(key, env.reset(key), jnp.zeros(1)))(KEY).jaxpr)) == {
        highest
    }
    for precision, wanted in (("highest", {highest}), ("default", {highest, None})):
        agent, values = SAC(3, 2, hidden_sizes=(8,), precision=precision), SAC.Hyperparams()
        traced = jax.make_jaxpr(agent.update)(KEY, jax.eval_shape(agent.init, KEY, values), random_batch(), values)
        assert set(products(traced.jaxpr)) == wanted
    assert SAC(3, 2, compute_dtype="bfloat16").actor_net.module.dtype == "bfloat16"


@pytest.mark.parametrize("bits", [10, 7], ids=["tf32", "bfloat16"])
def test_a_saved_policy_stands_rounded_products_with_readings_near_1e5(bits, monkeypatch):
    agent, values = SAC(3, 2, hidden_sizes=(64, 64), normalize_obs=True), SAC.Hyperparams()
    batch = random_batch(256)
    batch = batch._replace(
        obs=batch.obs * [4, 1, 900] + [350, 10, 1e5], next_obs=batch.next_obs + np.array([350, 10, 1e5])
    )
    policy = agent.policy(jax.jit(agent.update)(KEY, agent.init(KEY, values), batch, values)[0])
    exact, product, calls = policy(batch.obs)[0], jax.lax.dot_general, []

    def rounded(left, right, *rest, **more):
        calls.append(1)
        return product(*(jax.lax.reduce_precision(own, 8, bits) for own in (left, right)), *rest, **more)

    monkeypatch.setattr(jax.lax, "dot_general", rounded)
    action = policy.actor(policy.params, policy.scaling.to_agent(batch.obs), ())[0]
    assert len(calls) == 3
    assert 0 < np.abs(action - exact).max() < 2e-2
    assert np.ptp(exact) > 0.5


@pytest.mark.parametrize("form", ["cpu", "accelerator", "ring"])
def test_copies_keep_every_bit_whichever_devices_they_cross(form, monkeypatch):
    if form != "cpu":
        use_an_accelerators_forms(monkeypatch)
    population = Population.create(12, devices=4)
    numbers = np.resize(np.float32([-0.0, np.nan, np.inf, 1e-30, 3]), (12, 2))
    rows = numbers, np.arange(12) % 5 == 0, jax.random.split(KEY, 12), np.zeros((12, 0)), np.arange(12, dtype="u1")
    rows += (jnp.asarray(numbers, jnp.bfloat16), -np.arange(12, dtype="i2"))
    take = jax.jit(lambda *given: population.take(*given, many=form == "ring"))
    text = take.lower(rows, np.arange(12)).as_text()
    assert ("stablehlo.while" in text) == (form == "accelerator")  # on a CPU, a collective in a loop can deadlock
    assert ("all_gather" in text) == (form == "cpu")
    assert not re.search(r"manual_computation[^\n]*x0x", text)  # an empty array there crashes jax 0.11.2
    for source in (np.arange(12), np.arange(12)[::-1], np.random.default_rng(0).integers(0, 12, 12), np.int32(7)):
        wanted = population.fetch(jax.tree.map(lambda own, source=source: own[source], rows))
        assert [own.tobytes() for own in population.fetch(take(rows, source))] == [own.tobytes() for own in wanted]


def test_a_round_sends_one_member_for_each_copy_however_many_there_are(monkeypatch):
    use_an_accelerators_forms(monkeypatch)

    def sent(size):
        keys = [f"population.size={size}", "population.devices=4", "online.buffer_shards=4", "online.buffer_size=4000"]
        experiment = as_on_an_accelerator(
            "sac", *keys, "pbt.winner=playoff", "agent.hidden_sizes=[64]", "agent.num_bins=101"
        )
        text, total = traced_round(experiment).lower().compile().as_text(), 0
        for result in re.findall(r"= (\S+|\([^)]*\)) (?:all-gather|all-reduce|all-to-all|collective-permute)\(", text):
            total += sum(
                4 * np.prod(list(map(int, re.findall(r"\d+", own)))) for own in re.findall(r"\[(.*?)\]", result)
            )
        state = jax.eval_shape(experiment.workflow.init, KEY, experiment.inputs_for(experiment.config, None))
        return total, sum(leaf.size * 4 for leaf in jax.tree.leaves(state.members["main"].agent)) / size

    total, member = sent(64)
    assert member <= total < 1.2 * member


def test_a_sharded_buffer_keeps_each_groups_steps_and_resumes_on_fewer_devices(tmp_path):
    keys = [*TINY_SAC, "population.size=4", "online.buffer_shards=2", "online.buffer_size=400"]
    whole = evorl_ext.train("pbt-sac-pendulum", keys, tmp_path / "whole", quiet=True)
    stored = checkpoints.newest(RunFolder(whole.path), "state", print).tree
    assert stored["buffer.parts.size"].tolist() == [whole.summary["env_steps"] // 2] * 2
    assert not np.array_equal(*stored["buffer.parts.rows"])
    evorl_ext.train("pbt-sac-pendulum", keys, tmp_path / "a", quiet=True, callback=lambda line: line["round"] == 1)
    evorl_ext.resume(tmp_path / "a", ["population.devices=1"], quiet=True)
    assert record(tmp_path / "a")[-1]["critic_loss"] == pytest.approx(record(whole.path)[-1]["critic_loss"], rel=1e-4)
    with pytest.raises(evorl_ext.InputError, match="divides it, not 4"):
        evorl_ext.train("pbt-sac-pendulum", [*keys, "population.devices=4"], tmp_path / "b")


def test_a_run_that_works_ahead_of_its_log_is_the_same_run(tmp_path):
    waiting = evorl_ext.train("pbt-sac-pendulum", TINY_SAC, tmp_path / "a", quiet=True, callback=lambda line: False)
    evorl_ext.train("pbt-sac-pendulum", TINY_SAC, tmp_path / "b", quiet=True)
    assert record(tmp_path / "b") == record(waiting.path)
    assert policy_bytes(tmp_path / "b") == policy_bytes(waiting.path)
