"""Fits another run's winner to this run's task and agent, for its members to begin from."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from evorl_ext.agents import Agent
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy, choices_of
from evorl_ext.reporter import Reporter
from evorl_ext.spaces import Box, ObsSpec, action_dim, beyond, bounds
from evorl_ext.trees import Tree, is_key, leaf_name
from evorl_ext.workflows.trainer import Origin


@dataclass(frozen=True)
class Start:
    path: str
    agent: str  # the name of the winner's agent
    policy: Policy
    state: dict[str, np.ndarray]  # the winner's agent by its leaves' names, if a checkpoint held it

    def check_spaces(self, spaces: Any) -> None:
        """`spaces` is an environment, or has one's `obs_spec` and `actions`."""
        policy, spec, actions = self.policy, spaces.obs_spec, spaces.actions
        observed = policy.actor_spec or ObsSpec.vector(policy.actor.obs_dim)
        structured = all(each.names or each.needs_encoding for each in (observed, spec))
        choices, (low, high), (least, most) = choices_of(policy), policy.scaling[2:], bounds(actions)
        fits = observed.size == spec.size and (not structured or list(observed.form.items()) == list(spec.form.items()))
        fits &= choices == actions.counts
        # Narrower bounds come from a log that never used the whole range.
        if fits and (choices or (np.size(low) == action_dim(actions) and not beyond(low, high, actions).any())):
            return
        raise InputError(
            f"start_from: the winner of {self.path} observes {observed} and takes {_actions(choices, low, high)}, but "
            f"this task gives {spec} and takes {_actions(actions.counts, least, most)}. The spaces must be the same."
        )

    def scaling(self, agents: dict[str, Agent], spaces: Any, usual: Scaling, reporter: Reporter) -> Scaling:
        """The winner's, but for what the agents' states hold."""
        self.check_spaces(spaces)
        mean, std, *ends = jax.device_get(self.policy.scaling)
        if mean is None:
            raise InputError(f"start_from: {self.path} evolved an RNN, which only neuroevolution can go on from.")
        low, high = np.clip(ends, *bounds(spaces.actions)) if isinstance(spaces.actions, Box) else usual[2:]
        if not np.array_equal((low, high), usual[2:]):
            reporter.note(f"Actions keep the narrower bounds of {self.path}: {_actions((), low, high)}.")
        if len(standardize := {agent.standardizes for agent in agents.values()}) > 1:
            raise InputError("start_from: either all groups must standardise observations, or none.")
        return Scaling(*Scaling.of(spaces)[:2], low, high) if any(standardize) else Scaling(mean, std, low, high)

    def check_params(self, wanted: Tree) -> None:
        """`wanted` has the shapes of the parameters of this run's policies."""
        ours, theirs = _shapes(wanted), _shapes(self.policy.params)
        if name := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None):
            raise InputError(
                f"start_from: the policy of {self.path} ({self.agent}) has {theirs.get(name, 'nothing')} for {name}, "
                f"and this agent's needs {ours.get(name, 'nothing')}. Use the same agent and networks, as auto does."
            )

    def origin(self, agent: Agent, name: str, state: Tree) -> Origin:
        """For an agent of that `name`, whose `state` has those shapes. It refuses a policy that does not fit."""
        self.check_params(jax.eval_shape(agent.policy, state).params)
        # A schedule starts again with the count of steps.
        wanted = {key: shape for key, shape in _shapes(state).items() if key.rpartition(".")[2] != "step"}
        stored = _shapes(self.state) if name == self.agent else {}
        weights = {key: shape for key, shape in wanted.items() if "opt_state" not in key}
        kept = next((leaves for leaves in (wanted, weights) if leaves.items() <= stored.items()), {})
        params, scaling = jax.device_get((self.policy.params, self.policy.scaling))
        return Origin(params, scaling, {key: self.state[key] for key in kept})


def _shapes(tree: Tree) -> dict[str, str]:
    found = jax.tree.leaves_with_path(tree)
    return {
        leaf_name(path): f"{leaf.dtype}{list(leaf.shape)}" for path, leaf in found if leaf.size and not is_key(leaf)
    }


def _actions(choices: tuple[int, ...], low: Any, high: Any) -> str:
    if choices:
        return f"choices among {' x '.join(map(str, choices))}"
    return "actions from " + " to ".join(np.array2string(np.asarray(end), threshold=6) for end in (low, high))
