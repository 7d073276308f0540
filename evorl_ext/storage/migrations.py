"""Brings whatever an earlier release stored to today's format, as it is read. The files stay as they are.

Nothing else looks at a format's version.
"""

import re
from typing import Any

import numpy as np

from evorl_ext.config.groups import MAIN
from evorl_ext.config.layers import discount_of, with_discount

Named = dict[str, Any]
_OF_VERSION_1 = ("sac", "rebrac", "iql")
ALGORITHMS = ("rebrac", "iql", "bc")  # the portfolio's, in the order of their codes


def current_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's config, meaning what it meant when it was written."""
    config, agent, pbt = dict(stored), dict(stored["agent"]), stored.get("pbt") or {}
    if stored["fitness"].get("method") == "fqe":  # version 1 believed FQE wherever a policy went
        config["fitness"] = stored["fitness"] | {"guards": stored["fitness"].get("guards", False)}
    if agent.get("name") in _OF_VERSION_1:  # and read an image as a vector
        agent.setdefault("encoder", "flat")
    if "env_options" in stored:  # up to version 2, a grid was read as pixels, and text was left out
        config["env_options"] = {"inspect_obs": False} | stored["env_options"]
    if agent.get("precision") == "bfloat16":
        agent |= {"precision": "default", "compute_dtype": "bfloat16"}
    if "discount_g" in (pbt.get("space") or {}):
        space = {"discount" if name == "discount_g" else name: entry for name, entry in pbt["space"].items()}
        if choices := space["discount"].get("choices"):
            space["discount"] = {"choices": list(map(discount_of, choices))}
        else:
            low, high = discount_of(space["discount"]["low"]), discount_of(space["discount"]["high"])
            space["discount"] = {"low": low, "high": high, "scale": "horizon"}
        config["pbt"] = pbt | {"space": space}
        if "starts" in pbt:
            config["pbt"]["starts"] = list(map(with_discount, pbt["starts"]))
    return config | {"agent": agent}


def current_line(stored: dict[str, Any]) -> dict[str, Any]:
    """Of metrics.jsonl. Up to version 2, `discount_g` stood beside the discount that it gave."""
    stored["hyperparams"].pop("discount_g", None)
    return stored


def current_policies(about: dict[str, Any], arrays: Named) -> tuple[dict[str, Any], Named]:
    """The description and the arrays of all members' policies. Up to version 2 they were of one group."""
    if about["format_version"] >= 3:
        return about, arrays
    leaf = arrays
    while isinstance(leaf, dict):
        leaf = next(iter(leaf.values()))
    form = {"spaces": {}} | {key: about[key] for key in ("kind", "structure", "spaces") if key in about}
    return about | {"groups": {MAIN: form}, "member_groups": [MAIN] * leaf.shape[0]}, {MAIN: arrays}


def current_start(about: dict[str, Any], tree: Named) -> tuple[dict[str, Any], Named]:
    """The winner that a run began from. Up to version 2, one of the portfolio held the states of all three."""
    if about["format_version"] >= 3 or "acting" not in tree.get("state", ()) or about["agent"] != "portfolio":
        return {"spaces": {}} | about, tree
    name = ALGORITHMS[int(tree["state"]["acting"])]
    return about | {"agent": name}, tree | {"state": _moved(tree["state"], f"states.{name}.", "")}


def current_state(about: dict[str, Any], stored: Named) -> Named:
    """A checkpoint's arrays. `for_resuming` has the rest, which depends on the run's own objects."""
    config = about["config"]
    if about["format_version"] < 2 and "pbt" in config:
        stored = _to_version_2(stored, config["agent"])
    if about["format_version"] < 3 and "pbt" in config:
        stored = _to_version_3(stored, config["agent"]["name"] == "portfolio")
    return stored


def for_resuming(about: dict[str, Any], stored: Named, workflow: Any, template: Any, inputs: Any) -> Named:
    """Those arrays as this `workflow` needs them. `template` has its state's shapes, and `inputs` are on the host."""
    if "pbt" not in about["config"]:
        return stored
    # A hyperparameter that is newer than the run has its fixed value.
    variant = stored["hyperparams.variant"].astype(int)
    stored = {f"hyperparams.{name}": values[variant] for name, values in inputs.fixed.items()} | stored
    if template.seen is not None:  # up to version 2, the range of the observations was not kept
        stored.setdefault("seen", np.tile(np.array([[np.inf], [-np.inf]], "f"), template.seen.shape[1]))
    return stored if about["format_version"] >= 3 else _in_groups(stored, workflow, template, inputs)


def _in_groups(stored: Named, workflow: Any, template: Any, inputs: Any) -> Named:
    """The part of the step to version 3 that needs the run's groups."""
    import jax

    from evorl_ext.trees import leaf_name
    from evorl_ext.workflows.keys import Stream

    groups = [group.name for group in workflow.groups]
    stored |= {f"turns.{name}": stored["turns"] if name == groups[0] else np.int32(0) for name in groups}
    stored["scheduler.key"] = jax.random.key_data(
        jax.random.fold_in(jax.random.wrap_key_data(stored["key"]), Stream.SCHEDULER)
    )
    for group in workflow.groups:
        # The best round's whole agent was kept, of which only its policy stays.
        if agent := _moved(stored, f"record.{group.name}.", ""):
            like = template.members[group.name].agent

            def filled(path: Any, leaf: Any, agent: Named = agent) -> Any:
                array: Any = agent[leaf_name(path)][None] if leaf.size else np.zeros((1, *leaf.shape[1:]), leaf.dtype)
                return array if array.ndim == leaf.ndim else jax.random.wrap_key_data(array)

            policy = group.policies(jax.tree.map_with_path(filled, like), inputs.task)
            archive = {"archive": {"policies": {group.name: (policy.params, policy.scaling)}}}
            stored |= {leaf_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(archive)}
    if "record.acting" in stored:
        stored["archive.group"] = np.array([groups.index(ALGORITHMS[stored["record.acting"]])], np.int32)
    wanted = {leaf_name(path) for path, leaf in jax.tree.leaves_with_path(template) if leaf.size}
    in_use = tuple(f"members.{name}." for name in groups)  # whatever else those hold shows that the agent has changed
    return {name: array for name, array in stored.items() if name in wanted or name.startswith(in_use)}


def _moved(stored: Named, old: str, new: str) -> Named:
    """The arrays whose names begin with `old`, with `new` in its place."""
    return {new + name.removeprefix(old): array for name, array in stored.items() if name.startswith(old)}


def _to_version_3(stored: Named, is_portfolio: bool) -> Named:
    """Members got groups, and a search got a scheduler, a decision and one archive.

    Arrays with an entry per member were in the order of their rows, and are now in that of their numbers.
    """
    seated, size = stored["identity"], len(stored["identity"])
    rows = np.argsort(seated)

    def by_member(old: str, new: str) -> Named:
        return {name: array[rows] if array.ndim else array for name, array in _moved(stored, old, new).items()}

    state = {name: stored[name] for name in ("key", "round")} | _moved(stored, "buffer.", "buffer.")
    state |= by_member("hyperparams.", "hyperparams.") | by_member("standings.", "scheduler.")
    state |= _moved(stored, "history.", "scheduler.history.")
    state |= {"seated": seated, "fitness": stored["fitness"][rows], "decision.parent": seated[stored["parent"]][rows]}
    state["trained"] = state.get("scheduler.ran", np.ones(size, bool))
    state["turns"] = state.get("scheduler.spent", np.int32(stored["round"] * size))
    if (alive := state.get("scheduler.alive")) is not None:  # in the first races nobody could rest
        state |= {"decision.stays": alive, "decision.trains": state.get("scheduler.plays", alive)}
        state.setdefault("scheduler.turns", np.full(size, stored["round"], np.int32))

    for group in ALGORITHMS if is_portfolio else (MAIN,):
        agent = f"agent.states.{group}" if is_portfolio else "agent"
        state |= _moved(stored, f"members.{agent}", f"members.{group}.agent")
        state |= _moved(stored, "members.worker", f"members.{group}.worker")
        state |= _moved(stored, "podium.agent", f"archive.policies.{group}")
        state |= {
            f"record.{group}.{name.lstrip('.')}": array for name, array in _moved(stored, f"record.{agent}", "").items()
        }
    if is_portfolio and "record.agent.acting" in stored:
        state["record.acting"] = stored["record.agent.acting"]
    for archive in {"record", "podium"} & {name.partition(".")[0] for name in stored}:
        state |= {
            f"archive.{name}": np.atleast_1d(stored[f"{archive}.{name}"]) for name in ("round", "member", "fitness")
        }
        state["archive.group"] = np.zeros_like(state["archive.round"])  # the portfolio's policies all have one form
    return state


def _to_version_2(stored: Named, agent: dict[str, Any]) -> Named:
    """Members got an identity, and the built-in agents came to hold Flax's variables and any optimiser's state."""
    renamed = {"identity": np.arange(len(stored["fitness"]), dtype=np.int32)}
    for name, array in stored.items():
        found = re.fullmatch(r"((?:members|record)\.agent\.)(.*)", name)
        if found is None or agent["name"] not in _OF_VERSION_1:
            renamed[name] = array
        elif (inner := _agent_leaf(found[2], agent.get("network") == "flash")) is not None:
            renamed[found[1] + inner] = array
    return renamed


def _agent_leaf(name: str, flash: bool) -> str | None:
    """Its name in version 2, or None if it is dropped."""
    name = re.sub(r"^critics\.(\d)\.(params|adam\.[mn]u)\.", r"critics.\2.\1.", name)  # ReBRAC's had a learner each
    name = re.sub(r"^critics\.\d\.adam\.count", "critics.adam.count", name)
    name = re.sub(r"^obs\.", "obs_stats.", name)
    found = re.fullmatch(r"(\w+\.params|\w+\.adam\.[mn]u|\w+_targets?)(\.\d)?(\..*)?", name)
    if found is None:
        return name.replace(".adam.", ".opt_state.0.")
    holder, twin, rest, collection = found[1], found[2] or "", found[3] or "", "params"
    if flash and rest:  # its parameters were all of Flax's collections
        collection, _, rest = rest[1:].partition(".")
        rest = f".{rest}"
    if ".adam." in holder:
        return holder.replace(".adam.", ".opt_state.0.") + twin + rest if collection == "params" else None
    return f"{holder.replace('.params', '.variables')}.{collection}{twin}{rest}"


def derived_totals(config: dict[str, Any], summary: Any, lines: list[dict[str, Any]]) -> list[tuple[float, float]]:
    """The steps and the updates after each of `lines`, or NaN. Up to version 2, a line did not record them.

    Each member's round cost the same, and a finished run's summary says how much. A line needs only `round`, `turns`
    and `env_steps`.
    """
    is_whole = np.array([line["round"] for line in lines]) == np.arange(len(lines)) + 1
    turns = np.where(is_whole, np.cumsum([line["turns"] for line in lines]), np.nan)
    if "evolution" in config:
        steps = np.where(is_whole, np.cumsum([line["env_steps"] for line in lines]), np.nan)
        return list(zip(steps, turns, strict=True))
    online, each = config.get("online") or {}, config["pbt"]["updates_per_round"]
    first, per_turn = config["population"]["size"] * online.get("num_envs", 0) * online.get("random_steps", 0), 0.0
    if summary and summary.get("env_steps") and summary["rounds"] == len(lines) and turns[-1] > 0:
        per_turn = (summary["env_steps"] - first) / turns[-1]
    elif "updates_per_step" in online:
        per_turn = online["num_envs"] * -(-each // online["updates_per_step"])
    elif "rollout_steps" in online:  # the updates on a rollout are the agent's own affair
        per_turn = summary["env_steps"] * each / summary["updates"] if summary and summary["updates"] else np.nan
    return list(zip(first + per_turn * turns, each * turns, strict=True))
