"""A policy as arrays and a JSON description, and back. Our own networks are described whole, so they need no code."""

from dataclasses import asdict, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext import action_parts
from evorl_ext.build.agent import build_agent, untrained
from evorl_ext.config.agents import AgentConfig, agent_config
from evorl_ext.errors import InputError
from evorl_ext.labels import Labels
from evorl_ext.networks.flash import Flash
from evorl_ext.networks.history import Past, Recent
from evorl_ext.networks.mixed import MixedActions
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network
from evorl_ext.networks.normalize import Moments, Scaling
from evorl_ext.networks.policy import FeedForward, Policy, acting, choices_of
from evorl_ext.networks.recurrent import Recurrent, RecurrentNet, recurrent_policy
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.networks.trunk import Trunk
from evorl_ext.spaces import ObsSpec
from evorl_ext.trees import Tree, leaf_name
from evorl_ext.validation import validate

_FOR_TRAINING = ("critic", "value", "optimizer")  # parts that a policy can be loaded without


def stored_form(policies: Policy, agent: Any) -> tuple[Tree, dict[str, Any]]:
    """The arrays and their description. `policies` has a row per member, and `agent` is the config's section."""
    actor, params, scaling = policies.actor, policies.params, policies.scaling
    module = actor.network.module if isinstance(actor, FeedForward) else None
    structure: dict[str, Any] = {"obs_keys": policies.obs_keys and list(policies.obs_keys)}
    arrays = {"scaling": scaling._asdict()}
    if isinstance(actor, FeedForward) and (trunk := actor.network.trunk):
        structure["trunk"] = {"spec": asdict(trunk.spec), "memory": trunk.memory, "unread": list(trunk.unread)}
    if isinstance(actor, FeedForward) and actor.softmaxes:
        structure["mask_at"] = actor.softmaxes.mask_at
    if isinstance(actor, Recurrent):
        kind, net = "recurrent", actor.network
        structure = {"kind": net.kind, "hidden_size": net.hidden_size, "outputs": net.outputs}
        arrays = {"params": params.params, "stats": params.stats._asdict()}
        arrays |= {name: array for name, array in scaling._asdict().items() if array is not None}
    elif isinstance(module, MLP):
        kind, arrays["params"] = "actor", params["params"]
        structure |= {"network": "mlp", "hidden_sizes": list(module.hidden_sizes), "norm": module.norm}
        structure["outputs"] = module.outputs
    elif isinstance(module, Flash):
        kind, arrays["params"] = "actor", params
        structure |= {"network": "flash", "width": module.width, "blocks": module.blocks, "outputs": module.outputs}
    else:
        kind, structure["agent"] = "own", _settings(agent, isinstance(actor, FeedForward))
        arrays["state"] = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(params) if leaf.size}
    spec = policies.obs_spec and asdict(policies.obs_spec)
    spaces: dict[str, Any] = {"obs_spec": spec, "choices": choices_of(policies), "action_shape": policies.action_shape}
    spaces |= {name: asdict(part) for name in ("labels", "history") if (part := getattr(policies, name))}
    if policies.action_dtype:
        spaces["action_dtype"] = policies.action_dtype
    if policies.action_parts:
        spaces["action_parts"] = policies.action_parts
        spaces["mixed_choices"] = _mixed_choices(actor)
    about = {"kind": kind, "structure": structure, "spaces": spaces}
    return jax.tree.map(np.asarray, arrays), about


def _mixed_choices(actor: Any) -> tuple[int, ...]:
    """Those that it draws as choices."""
    if isinstance(actor, FeedForward):
        return actor.mixed.softmaxes.counts if actor.mixed else ()
    return () if isinstance(actor, Recurrent) else actor.agent.mixed_choices


def from_stored(about: dict[str, Any], arrays: Tree) -> Policy:
    """One member's policy, from its row of the arrays."""
    spaces = about["spaces"]
    spec, shape = ObsSpec.from_json(spaces.get("obs_spec")), spaces.get("action_shape")
    history: Past | Recent | None = None
    seen = spec  # by the actor
    if (past := spaces.get("history")) and "at" not in past:
        history = Past(past["steps"], tuple(past["first_action"]))
    elif past:
        history = Recent(past["at"], tuple(past["first_action"]), past["steps"], tuple(map(tuple, past["spans"])))
        seen = spec and spec.with_past(history.size)
    choices, mixed = tuple(spaces.get("choices", ())), tuple(spaces.get("mixed_choices", ()))
    policy = _policy(about["kind"], about["structure"], arrays, seen, choices, mixed)
    labels = Labels.from_json(spaces.get("labels"))
    policy = replace(policy, action_shape=shape and tuple(shape), action_dtype=spaces.get("action_dtype"))
    parts = action_parts.from_json(spaces.get("action_parts"))
    return replace(policy, obs_spec=spec, labels=labels, history=history, action_parts=parts)


def _policy(
    kind: str, structure: Any, arrays: Tree, spec: ObsSpec | None, choices: tuple[int, ...], mixed: tuple[int, ...]
) -> Policy:
    if kind == "recurrent":
        bounds = (arrays["action_low"], arrays["action_high"]) if "action_low" in arrays else None
        stats = Moments(**arrays["stats"])
        policy = recurrent_policy(RecurrentNet(**structure), arrays["params"], stats, None if choices else bounds)
        return replace(policy, scaling=Scaling(None, None, *bounds or ()))
    scaling, obs_keys = Scaling(**arrays["scaling"]), structure["obs_keys"] and tuple(structure["obs_keys"])
    obs_dim, action_dim = np.size(scaling.obs_mean), np.size(scaling.action_low)
    if kind == "own":
        spaces = spec or ObsSpec.vector(obs_dim), action_dim, choices, mixed
        return replace(
            _users_policy(structure["agent"], arrays.get("state", {}), spaces), scaling=scaling, obs_keys=obs_keys
        )
    module: Any
    if structure["network"] == "flash":
        module, variables = Flash(structure["width"], structure["blocks"], structure["outputs"]), arrays["params"]
    else:
        module = MLP(tuple(structure["hidden_sizes"]), structure["outputs"], structure["norm"])
        variables = {"params": arrays["params"]}
    trunk = None
    if stored := structure.get("trunk"):
        seen = ObsSpec.from_json(stored["spec"]) or ObsSpec.vector(obs_dim)
        trunk = Trunk(seen, stored["memory"], tuple(stored.get("unread", ())))
    softmaxes = Softmaxes(choices, structure["mask_at"]) if choices else None
    actor = acting(Network(module, (obs_dim,), trunk=trunk), action_dim, softmaxes, MixedActions.of(action_dim, mixed))
    return Policy(actor, variables, scaling, obs_keys)


def _settings(agent: AgentConfig, actor_alone: bool) -> dict[str, Any]:
    needless = {*_FOR_TRAINING} & {*agent.PARTS} if actor_alone else set()
    return agent.model_dump(mode="json", include={"name", *agent.SETTINGS} - needless)


def _users_policy(settings: dict[str, Any], stored: dict[str, Any], spaces: Any) -> Policy:
    """The user's code says what the policy is, and the stored arrays fill it."""
    config = validate(agent_config(settings["name"]), settings, "agent")
    agent = build_agent(config, *spaces)

    def fill(path: Any, like: Any) -> jax.Array:
        array = stored.get(_name(path)) if like.size else jnp.zeros(like.shape, like.dtype)
        if array is None or array.shape != like.shape:
            code = settings.get("actor") or config.name
            raise InputError(f"{code} has changed since the run: the saved {_name(path)} does not fit its init.")
        return array

    template = jax.eval_shape(lambda: agent.policy(untrained(agent, config)))
    return replace(template, params=jax.tree.map_with_path(fill, template.params))


def _name(path: Any) -> str:
    return f"state.{leaf_name(path)}"
