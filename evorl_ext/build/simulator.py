"""Makes a config's simulator, and fits a saved policy to one."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from evorl_ext import plugins
from evorl_ext.backend.compiling import SHARED
from evorl_ext.config.reward import OWN_REWARD
from evorl_ext.config.run import PBTRunConfig, RunConfig, baseline_episodes
from evorl_ext.envs.base import Env
from evorl_ext.envs.host import HostEnv, WorkerOptions
from evorl_ext.envs.make import make_simulator
from evorl_ext.envs.on_host import OnHost
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.terms import Wanted
from evorl_ext.envs.with_terms import reads_last_action, with_terms
from evorl_ext.envs.wrappers import HiddenObs
from evorl_ext.errors import InputError, argument
from evorl_ext.networks.history import Recent
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy, choices_of
from evorl_ext.population.devices import usable_cores
from evorl_ext.reporter import Reporter, signs_of_life
from evorl_ext.spaces import USUAL_MASK, Box, action_dim, beyond, bounds, parts_of, policy_dtype
from evorl_ext.workflows.baselines import Baselines, mask_of, measure_baselines
from evorl_ext.workflows.controller import Controller
from evorl_ext.workflows.keys import Stream

_TRIED = 16  # first states
_MOST_WORKERS = 16
_MADE_ANEW = (plugins.PREFIX, "gymnasium:", "dm_control:", "envpool:")  # for each run


@functools.lru_cache(maxsize=32)
def _from_a_library(name: str, options: tuple[Any, Any, Any], mask: str | None, finds_mask: bool) -> Simulator:
    """The same object for every run, so that they can share what was traced and compiled for it."""
    return make_simulator(name, *options, {}, mask, finds_mask)


def build_simulator(config: RunConfig, reporter: Reporter | None = None) -> Simulator | None:
    """With a `reporter`, it is to be trained in, if the run's members gather steps. Its reward is the objective."""
    known = shared.simulators if (shared := SHARED.get()) else {}
    described = repr((config.env, config.env_options, wanted_by(config), _mask_wanted(config), _keeps_secrets(config)))
    if described in known:
        return known[described]
    simulator = plain_simulator(config, reporter)
    if simulator is not None and config.has_formulas:
        simulator = with_terms(simulator, wanted_by(config))
    if simulator is not None and simulator.is_compiled:
        known[described] = simulator
    return simulator


def wanted_by(config: RunConfig) -> Wanted:
    terms = {f"reward.terms.{name}": text for name, text in config.terms.items()}
    costs = {f"limits.{name}.cost": limit.cost for name, limit in config.limits.items()}
    return Wanted(config.objective or OWN_REWARD, terms, costs, config.at_most)


def plain_simulator(config: RunConfig, reporter: Reporter | None = None) -> Simulator | None:
    """With the task's own reward."""
    if config.env is None:
        return None
    options, (mask, finds_mask) = config.env_options, _mask_wanted(config)
    shape = options.max_steps, options.backend, options.hide_obs
    with signs_of_life(reporter or Reporter(), "making the simulator, or measuring its episodes for a time limit"):
        if options.kwargs or options.randomize or config.env.startswith(_MADE_ANEW):
            obs_keys = config.data.obs_keys if isinstance(config, PBTRunConfig) else None
            ranges = {name: (span.low, span.high) for name, span in options.randomize.items()}
            kwargs, inspects = options.kwargs, options.inspect_obs
            simulator = make_simulator(config.env, *shape, kwargs, mask, finds_mask, obs_keys, ranges, inspects)
        else:
            simulator = _from_a_library(config.env, shape, mask, finds_mask)
    for note in simulator.reading_notes:
        (reporter or Reporter()).note(note)
    if isinstance(simulator, HostEnv):
        simulator.is_trained_in = reporter is not None and config.gathers
        count = options.workers if simulator.is_trained_in else options.workers or 0
        cores = min(usable_cores(), _MOST_WORKERS)
        simulator.worker_options = WorkerOptions(count, cores, options.timeout, (reporter or Reporter()).note)
    return _as_it_is_used(config, simulator)


def _as_it_is_used(config: RunConfig, simulator: Simulator) -> Simulator:
    """An agent that cannot keep privileged parts from its policy is not shown them."""
    if not isinstance(simulator, Env):
        return simulator
    if simulator.privileged and not _keeps_secrets(config):
        simulator = HiddenObs(simulator, np.flatnonzero(simulator.obs_spec.entries(simulator.privileged)).tolist())
    return OnHost(simulator) if config.env_options.on_host else simulator


def _keeps_secrets(config: RunConfig) -> bool:
    agents = [group.agent for group in config.all_groups.values()] if isinstance(config, PBTRunConfig) else [None]
    return all(hasattr(agent, "privileged") for agent in agents)


def history_for(config: RunConfig, simulator: Simulator) -> Recent | None:
    """What a policy sees beside each observation. An actor must not learn privileged parts from their past."""
    spec, actions = simulator.obs_spec, simulator.actions
    if isinstance(config, PBTRunConfig) and config.online.history:
        unread = [name for group in config.all_groups.values() for name in getattr(group.agent, "privileged", ())]
        return Recent.of(spec, actions, config.online.history, but=[*unread, simulator.mask_name or USUAL_MASK])
    return Recent.last_action(spec, actions) if reads_last_action(simulator) else None


def with_privileged_of(config: PBTRunConfig, simulator: Simulator, reporter: Reporter) -> PBTRunConfig:
    """With the simulator's own privileged parts, unless the config names any, or none."""
    if not simulator.privileged or any("privileged" in g.agent.model_fields_set for g in config.all_groups.values()):
        return config
    reporter.note(f"Only the critics read {' and '.join(simulator.privileged)}, so the policy does not need that.")
    return config.with_agents(privileged=simulator.privileged)


def _mask_wanted(config: RunConfig) -> tuple[str | None, bool]:
    """The agents' mask, and whether they can take one and were told nothing. A dataset may lack the simulator's."""
    if not isinstance(config, PBTRunConfig):
        return None, False
    agents = [group.agent for group in config.all_groups.values()]
    is_open = all("action_mask" in type(agent).model_fields.keys() - agent.model_fields_set for agent in agents)
    mask = next((name for agent in agents if (name := getattr(agent, "action_mask", None))), None)
    return mask, is_open and config.data.path is None


def with_mask_of(config: PBTRunConfig, simulator: Simulator, reporter: Reporter) -> PBTRunConfig:
    """With the mask that the simulator was found to give, so that `config.yaml` names it."""
    if simulator.mask_name is None or not _mask_wanted(config)[1]:
        return config
    reporter.note(
        f"The simulator gives an {simulator.mask_name}, so only legal actions are taken. The policy takes it as a part "
        f"of each observation: {', '.join(simulator.obs_spec.names)}."
    )
    return config.with_agents(action_mask=simulator.mask_name)


def check_first_masks(simulator: Simulator) -> None:
    if (mask := mask_of(simulator)) is None:
        return
    if mask.stuck(simulator.open_batch(simulator.episode_keys(jax.random.key(0), _TRIED).first).obs).any():
        raise InputError(
            f"agent.action_mask: '{simulator.mask_name}' allows no action at the start of an episode. "
            "It must be above 0 for each legal action."
        )


def baselines_of(config: RunConfig, simulator: Simulator) -> Baselines:
    key = Stream.TEST.key(jax.random.key(config.seed))
    return measure_baselines(
        simulator, key, *baseline_episodes(config.fitness.test_episodes, config.fitness.in_training)
    )


def controller_of(config: RunConfig, simulator: Simulator | None) -> Controller | None:
    if config.compare_with is None:
        return None
    if simulator is None:
        raise InputError("compare_with plays your controller in a simulator, and the dataset names none. Set env.")
    if not callable(found := plugins.find(config.compare_with, "compare_with")):
        raise InputError(f"compare_with: {config.compare_with} must be a function of an observation, or a class.")
    return Controller(config.compare_with.removeprefix(plugins.PREFIX), found, simulator)


def fitted(policy: Policy, env: Simulator, name: str) -> Policy:
    """The policy, if it can act in `env`."""
    ours, theirs = policy.obs_spec, env.obs_spec
    shown = [spec for spec in (ours, theirs) if spec and (spec.names or spec.needs_encoding)]
    if len({tuple(spec.form.items()) for spec in shown}) > 1:
        raise InputError(f"{argument('env')}: the policy observes {ours}, and {name} gives {theirs}.")
    if policy.action_parts and policy.action_parts != parts_of(env.actions):
        raise InputError(f"{argument('env')}: the parts of the policy's actions are not those that {name} takes.")
    try:
        action = jax.eval_shape(
            replace(policy, action_parts=()),
            jax.ShapeDtypeStruct((env.obs_dim,), np.float32),
            policy.reset(jax.random.key(0)),
        )[0]
    except InputError as error:
        raise InputError(f"{argument('env')}: the policy does not fit {name}. {error}") from None
    continuous, options = isinstance(env.actions, Box), choices_of(policy)
    if action.size != action_dim(env.actions) or options != env.actions.counts:
        raise InputError(f"{argument('env')}: the policy's actions are not of the kind or size that {name} takes.")
    if not continuous:  # options are counted from where this environment counts them
        return replace(policy, scaling=Scaling(*policy.scaling[:2], *bounds(env.actions)))
    if policy.scaling.action_low is not None:
        (low, high), (least, most) = map(np.ravel, policy.scaling[2:]), bounds(env.actions)
        if (outside := np.flatnonzero(beyond(low, high, env.actions))).size:
            at = outside[0]
            raise InputError(
                f"{argument('env')}: the policy's action {at} goes from {low[at]:g} to {high[at]:g}, and {name} takes "
                f"{least[at]:g} to {most[at]:g}. They may be in other units. Wrap the simulator so that it takes the "
                "policy's range, as gymnasium.wrappers.RescaleAction does."
            )
    return replace(policy, action_dtype=policy_dtype(env.actions))
