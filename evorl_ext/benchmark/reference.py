"""Replays reference records, which other implementations computed, through the package's own functions."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from evorl_ext.agents import IQL, SAC, Agent, ReBRAC
from evorl_ext.buffers.batch import Batch
from evorl_ext.config.agents import agent_config
from evorl_ext.networks.heads import Backup, CategoricalHead
from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.recurrent import Memory, RecurrentNet, recurrent_policy
from evorl_ext.trees import select

TOLERANCE = 1e-4
_PACKED = Path(__file__).resolve().parent / "records"  # a wheel has them here, and a checkout among its tests
RECORDS = _PACKED if _PACKED.is_dir() else _PACKED.parents[2] / "tests" / "reference"
Tree = dict[str, Any]


def run_updates(agent: Agent, state: Any, batches: Tree, hyperparams: Any) -> tuple[Any, Tree]:
    def replay(state: Any, hyperparams: Tree) -> tuple[Any, Tree]:
        def update(state: Any, batch: Tree) -> tuple[Any, Tree]:
            return agent.update(jax.random.key(0), state, Batch(**batch), hyperparams)

        return jax.lax.scan(update, state, batches)

    return jax.jit(replay)(state, hyperparams)


def sizes(record: Tree) -> tuple[int, int, int]:
    """Updates, observation size and action size."""
    updates, _, obs_dim = record["batch"]["obs"].shape
    return updates, obs_dim, record["batch"]["action"].shape[-1]


def numbered(twins: Tree, suffix: str = "") -> Tree:
    return {f"critic{i}{suffix}": network for i, network in enumerate(twins["params"])}


def set_up(cls: Any, settings: Tree, record: Tree) -> tuple[Any, Any, Tree]:
    """The agent, its hyperparameters as a run of that length would have them, and the critics' first variables."""
    updates, obs_dim, action_dim = sizes(record)
    hidden_sizes, plain = (settings.pop("width", 256),) * 3, settings.pop("plain")
    hyperparams = cls.Hyperparams(**agent_config(cls.name)(**settings).values(updates))
    critics = {"params": (record["init"]["critic0"], record["init"]["critic1"])}
    return cls(obs_dim, action_dim, hidden_sizes=hidden_sizes, differentiable=plain), hyperparams, critics


def replay_rebrac(settings: Tree, record: Tree) -> Tree:
    agent, hyperparams, critics = set_up(ReBRAC, settings, record)
    state = agent.start_from({"params": record["init"]["actor"]}, critics)
    state, losses = run_updates(agent, state, record["batch"], hyperparams)
    actors = {"actor": state.actor.variables["params"], "actor_target": state.actor_target["params"]}
    critics = numbered(state.critics.variables) | numbered(state.critic_targets, "_target")
    return {"loss": losses, "final": actors | critics}


def replay_iql(settings: Tree, record: Tree) -> Tree:
    agent, hyperparams, critics = set_up(IQL, settings, record)
    init = record["init"]
    actor = {"log_std": init["actor"].pop("log_std"), "mean": init["actor"]}
    state = agent.start_from({"params": actor}, critics, {"params": init["value"]})
    state, losses = run_updates(agent, state, record["batch"], hyperparams)
    actor, value = state.actor.variables["params"], state.value.variables["params"]
    critics = numbered(state.critics.variables) | numbered(state.critic_targets, "_target")
    return {"loss": losses, "final": {"actor": actor["mean"] | {"log_std": actor["log_std"]}, "value": value} | critics}


def replay_categorical(settings: Tree, record: Tree) -> Tree:
    given, action_dim = record["input"], settings.pop("action_dim")
    support = given["support"]
    # A record gives the paper's learning rates by leaving them out.
    defaults = {"init_lr": 3e-4, "end_lr": 1.5e-4, "scale_rewards": False}
    del settings["plain"]
    config = agent_config("sac")(**defaults | settings | {"v_min": float(support[0]), "v_max": float(support[-1])})
    hyperparams = SAC.Hyperparams(**config.values(len(given["step"])))
    head = CategoricalHead(hyperparams.v_min, hyperparams.v_max, len(support))
    terminated = given["done"] * (1 - given["truncated"])
    backup = Backup(given["reward"], (1 - terminated) * hyperparams.discount, given["alpha_log_prob"])
    return {
        "expected": {
            "target_probs": head.target(given["log_probs"], backup)[0],
            "lr_factor": hyperparams.learning_rate(given["step"]) / hyperparams.peak_lr,
            "target_entropy": SAC(1, action_dim).target_entropy(hyperparams),
        }
    }


def replay_rnn(settings: Tree, record: Tree) -> Tree:
    given = record["input"]
    network = RecurrentNet("rnn", settings.get("width", 50), len(given["low"]))
    stats = Moments.empty(given["obs"].shape[1:])
    cell, params = record["init"]["rnn"], network.create(len(stats.mean))
    layers = {name: {part: cell[f"{name}_{part}"] for part in ("kernel", "bias")} for name in ("input", "hidden")}
    for name, layer in (layers | {"head": record["init"]["head"]}).items():
        params[name] = {"rows": layer["kernel"].T, "bias": layer["bias"]} if "rows" in params[name] else layer
    policy = recurrent_policy(network, params, stats, (given["low"], given["high"]))
    actor: Any = policy.actor
    fresh = policy.reset(jax.random.key(0))

    def step(carry: Memory, row: tuple[jax.Array, jax.Array]) -> tuple[Memory, Tree]:
        obs, reset = row
        carry = select(reset, fresh._replace(stats=carry.stats), carry)  # statistics outlive episodes
        action, after = policy(obs, carry)
        return after, {"logits": actor.outputs(policy.params, obs, carry)[0], "action": action}

    return {"expected": jax.lax.scan(step, fresh, (given["obs"], given["reset"] > 0))[1]}


REPLAYS: dict[str, Callable[[Tree, Tree], Tree]] = {
    "rebrac": replay_rebrac,
    "iql": replay_iql,
    "categorical": replay_categorical,
    "rnn": replay_rnn,
}


def error_of(got: Any, expected: np.ndarray) -> float:
    """NaN matches NaN alone; a missing or misshapen value is infinitely wrong."""
    if got is None or np.shape(got) != expected.shape:
        return np.inf
    got, expected = np.asarray(got, np.float64), expected.astype(np.float64)
    error = np.nan_to_num(np.abs(got - expected) / (1 + np.abs(expected)), nan=np.inf, posinf=np.inf)
    return float(np.max(np.where(np.isnan(got) & np.isnan(expected), 0, error), initial=0))


def check(path: Path, plain: bool = False) -> tuple[float, str]:
    """A record's error, and the key where it is largest. `plain` leaves out the tuned forms that a run uses."""
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    settings = json.loads(str(arrays.pop("config")))
    algorithm = settings.pop("algorithm")
    if algorithm not in REPLAYS:
        raise ValueError(f"unknown algorithm '{algorithm}'")
    expected = {key: value for key, value in arrays.items() if key.startswith(("loss/", "final/", "expected/"))}
    if not expected:
        raise ValueError("it holds no expected values")
    given = {key: jnp.asarray(value, jnp.float32) for key, value in arrays.items() if key not in expected}
    with jax.default_matmul_precision("highest"):  # accelerators round products by default
        got = flatten_dict(REPLAYS[algorithm](settings | {"plain": plain}, unflatten_dict(given, sep="/")), sep="/")
    return max((error_of(got.get(key), value), key) for key, value in expected.items())
