"""The winner that a run begins from. The run keeps a copy, so that it resumes without the other folder."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.build.start import Start
from evorl_ext.config.groups import MAIN
from evorl_ext.config.layers import section_of
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter
from evorl_ext.storage import arrays, checkpoints, shards
from evorl_ext.storage.folder import START, RunFolder
from evorl_ext.storage.migrations import ALGORITHMS, current_start
from evorl_ext.storage.policies import stored_member
from evorl_ext.storage.policy_forms import from_stored
from evorl_ext.trees import Tree


class StoredStart(NamedTuple):
    about: dict[str, Any]  # a policy's description, with the `agent` that made it
    trees: dict[str, Tree]  # its `policy`, and the agent's `state` if that was there

    @classmethod
    def of_winner(cls, path: str, reporter: Reporter) -> "StoredStart":
        try:
            folder = RunFolder.open(path)
            about, policy, member = stored_member(folder, None, reporter.note)
            config, found = folder.config(), checkpoints.newest(folder, "state", reporter.note)
        except InputError as error:
            raise InputError(f"start_from: {error}") from None
        name, tree = config["agent"]["name"], {"policy": policy}
        if found is not None and member in found.tree.get("seated", ()):  # a clone has no row
            name, state = _agent_of(config, found.tree, member)
            if state and all(jnp.isfinite(array).all() for array in state.values()):  # it may have diverged since
                tree["state"] = state
        return cls(about | {"agent": name}, {"start": tree})

    @classmethod
    def kept_in(cls, folder: RunFolder, path: str, reporter: Reporter) -> "StoredStart":
        try:
            about, (tree,) = arrays.read(folder.path / START, "start")
        except arrays.DamagedError:
            reporter.note(f"Warning: {folder.path / START} is lost or damaged, so {path} is read again.")
            return cls.of_winner(path, reporter)
        about, tree = current_start(about, tree)
        return cls(about, {"start": tree})

    def keep_in(self, folder: RunFolder) -> None:
        arrays.write(folder.path / START, jax.device_get(self.trees), self.about)

    def opened(self, path: str) -> Start:
        tree = self.trees["start"]
        return Start(path, self.about["agent"], from_stored(self.about, tree["policy"]), tree.get("state", {}))


def _agent_of(config: dict[str, Any], stored: dict[str, Any], member: int) -> tuple[str, dict[str, Any]]:
    """The name of a member's agent in a checkpoint, and the leaves of its state."""
    name, group = config["agent"]["name"], MAIN
    if name == "portfolio":
        name = group = ALGORITHMS[int(stored["hyperparams.algorithm"][member])]
    elif "groups" in config:
        group = list(config["groups"])[int(stored["hyperparams.group"][member])]
        name = section_of(config["groups"][group], "agent").get("name", name)
    prefix, row = f"members.{group}.agent.", stored["seated"].tolist().index(member)
    leaves = shards.take({key: array for key, array in stored.items() if key.startswith(prefix)}, lambda _: [row])
    return name, {key.removeprefix(prefix): rows[0] for key, rows in leaves.items()}
