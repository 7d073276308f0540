import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import KEY, call, noisy, save_alone, unpack_stored
from numpy.testing import assert_allclose
from PIL import Image

import evorl_ext
from evorl_ext.envs.gymnasium import GymnasiumEnv
from evorl_ext.envs.make import make_env
from evorl_ext.export import export, onnx_graph
from evorl_ext.export.portable import Portable
from evorl_ext.networks.recurrent import RecurrentNet, recurrent_policy

ROW = jax.ShapeDtypeStruct((3,), np.float32)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = unpack_stored(tmp_path_factory.mktemp("export"))
    for kind in ("rnn", "gru", "mlp"):  # weights large enough for the hidden state to matter
        folder = shutil.copytree(root / f"{'ga' if kind == 'rnn' else 'es'}-finished", root / f"{kind}-finished")
        policy = evorl_ext.load_policy(folder)
        bounds = None if policy.actor.discrete else policy.scaling[2:]
        network = RecurrentNet(kind, 5, policy.actor.network.outputs)
        policy = recurrent_policy(network, noisy(network.create(policy.actor.obs_dim)), policy.params.stats, bounds)
        shutil.rmtree(folder / "policies")
        save_alone(folder, policy)
    return lambda name: evorl_ext.load_run(root / f"{name}-finished")


def loaded(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return lambda **inputs: session.run(None, inputs)
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    return lambda **inputs: jax.tree.leaves(exported.call(*inputs.values()))


@pytest.mark.parametrize("format", ["onnx", "stablehlo"])
@pytest.mark.parametrize("name", ["sac", "flash", "rebrac", "iql"])
def test_an_actor_agrees_on_any_batch(runs, name, format, tmp_path, capsys):
    run, out = runs(name), tmp_path / f"policy.{format}"
    status, said, _ = call(capsys, "export", run.path, "--format", format, "--out", out, "--member", 1)
    assert status == 0
    assert "obs (batch, 3)" in said
    for size in (1, 7):
        obs = np.random.default_rng(size).normal(0, 5, (size, 3)).astype("f")
        assert_allclose(loaded(out)(obs=obs)[0], run.policy(1)(obs, ())[0], atol=1e-4)


@pytest.mark.parametrize("format", ["onnx", "stablehlo"])
@pytest.mark.parametrize("name", ["rnn", "gru", "mlp"])
def test_a_recurrent_policy_agrees_over_a_whole_episode(runs, name, format, tmp_path):
    run = runs(name)
    exported, policy = loaded(run.export(tmp_path / f"policy.{format}")), run.policy()
    env = make_env(run.config["env"])
    step, state, memory, actions = jax.jit(env.step), env.reset(KEY), policy.reset(KEY), []
    carry = np.zeros((1, 2 + 2 * env.obs_dim + len(memory.hidden)), "f")
    while True:
        noise = {"noise": np.array(jax.random.gumbel(jax.random.split(memory.key)[0], (1, 2)))} if name == "rnn" else {}
        theirs, carry, *_ = exported(obs=np.array(state.obs)[None], carry=carry, **noise)
        action, memory = policy(state.obs, memory)
        assert_allclose(theirs[0], action, atol=1e-4)
        actions.append(float(action.sum()))
        state, outcome = step(KEY, state, action)
        if outcome.done:
            break
    assert_allclose(carry[0, 2 + 2 * env.obs_dim :], memory.hidden, atol=1e-4)
    assert len(set(actions)) > 1


def test_the_operations_that_an_own_agent_may_use():
    weights = np.arange(24, dtype="f").reshape(2, 3, 4) / 10

    def function(x):
        grid = jnp.einsum("j,ijk->ki", x, weights).T * x[0]
        parts = [jax.nn.gelu(x, False), jax.nn.elu(x), jax.nn.softmax(x), jax.nn.softplus(x), jnp.sin(x) ** 3]
        parts += [jax.lax.clamp(-0.5, x, 0.5), grid.min(axis=0), x[::2], jnp.ones(2), (x @ x)[None]]
        return (jnp.concatenate(parts),)

    x = np.random.default_rng(0).normal(size=(5, 3)).astype("f")
    session = onnxruntime.InferenceSession(onnx_graph.to_onnx(Portable({"obs": ROW}, ("action",), function), {}))
    assert_allclose(session.run(None, {"obs": x})[0], jax.vmap(function)(x)[0], atol=1e-5)
    with pytest.raises(evorl_ext.InputError, match=r"'cumsum'.*stablehlo"):
        onnx_graph.to_onnx(Portable({"obs": ROW}, ("action",), lambda x: (x.cumsum(),)), {})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.where(x > 0, x > 1, x < -1),
        lambda x: jnp.maximum(x > 0, x < -1) ^ jnp.minimum(x > 0, x < 1),
        lambda x: jnp.any(x > 1) * x + jnp.all(x > -1),
        lambda x: jnp.tanh(x.astype(jnp.bfloat16) @ jnp.eye(3, dtype=jnp.bfloat16) * 0.3),
        lambda x: jnp.tanh(x.astype(jnp.float16)),
    ],
)
def test_booleans_and_short_floats_are_exported(function):
    form = Portable({"obs": ROW}, ("action",), lambda x: (function(x).astype(jnp.float32),))
    x = np.random.default_rng(0).normal(size=(50, 3)).astype("f")
    (action,) = export._onnx(form, {})[1]({"obs": x})
    assert_allclose(action, jax.vmap(form.function)(x)[0], atol=export._tolerance(form) / 4)


def test_what_onnx_lacks_for_a_type_is_named():
    with pytest.raises(evorl_ext.InputError, match=r"a type that ONNX lacks.*stablehlo"):
        export._onnx(Portable({"obs": ROW}, ("action",), lambda x: (x.astype(jnp.int32) & 3,)), {})


@pytest.mark.parametrize("command", ["evaluate", "render", "data collect --out d"])
def test_a_policy_is_not_played_in_a_simulator_with_narrower_bounds(runs, command, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = call(capsys, *command.split(), runs("sac").path, "--env", "python:simulators.weak_pendulum")
    assert status == 2
    assert "goes from -2 to 2, and python:simulators.weak_pendulum takes -1 to 1" in err
    assert "names python:" not in err


def test_a_file_that_disagrees_is_not_written(runs, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_graph._ELEMENTWISE, "tanh", "Sin")
    with pytest.raises(evorl_ext.InputError, match="differs from the policy"):
        runs("sac").export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_bad_input(runs, tmp_path, capsys, monkeypatch):
    run, taken = runs("sac").path, tmp_path / "taken.gif"
    taken.write_text("mine")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for args, message in [
        (["export", run, "--format", "onnx", "--out", taken], "already exists"),
        (["export", run, "--format", "onxx", "--out", tmp_path / "p"], "Did you mean 'onnx'"),
        (["export", run, "--format", "stablehlo", "--out", tmp_path / "p.onnx"], "says otherwise"),
        (["export", run, "--out", tmp_path / "p.bin"], "--format is needed"),
        (["export", run, "--out", taken / "p.onnx"], "not a folder"),
        (["export", run, "--out", tmp_path / "p.onnx"], "pip install '.[onnx]'"),
        (["export", tmp_path, "--out", tmp_path / "p.onnx"], "not a run folder"),
        (["render", run, "--out", taken], "already exists"),
        (["render", run, "--out", tmp_path / "p.mp4"], "must end in .gif"),
        (["render", run, "--env", "gymnax:CartPole-v1"], "does not fit"),
    ]:
        status, _, err = call(capsys, *args)
        assert status == 2, err
        assert message in err, err
    assert list(tmp_path.iterdir()) == [taken]
    assert taken.read_text() == "mine"


@pytest.mark.parametrize(("name", "env"), [("sac", None), ("sac", "gymnasium:Pendulum-v1"), ("rnn", None)])
def test_render_draws_a_moving_scene(runs, name, env, tmp_path, capsys):
    out = tmp_path / "episode.gif"
    assert call(capsys, "render", runs(name).path, "--out", out, *(["--env", env] if env else []))[0] == 0
    with Image.open(out) as gif:
        first = np.array(gif.convert("L"))[:320]  # above the caption
        gif.seek(gif.n_frames - 1)
        assert (first != np.array(gif.convert("L"))[:320]).sum() > 100


def test_brax_and_mujoco_sketch_the_same_hopper():
    brax, host = make_env("brax:hopper", backend="spring"), GymnasiumEnv("Hopper-v5")
    host.start(instance := host.make(), 0)
    assert_allclose(
        brax.sketch(jax.jit(brax.reset)(KEY).simulator)[:, [2, 5, 6]], host.sketch(instance)[:, [2, 5, 6]], atol=0.03
    )
