"""The winner that a run begins from. The run keeps a copy, so that it resumes without the other folder."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.config.start import Start
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter
from evorl_ext.storage import arrays, checkpoints, shards
from evorl_ext.storage.folder import START, RunFolder
from evorl_ext.storage.migrations import migrate
from evorl_ext.storage.policies import stored_member
from evorl_ext.storage.policy_forms import from_stored
from evorl_ext.trees import Tree

_AGENT = "members.agent."


class StoredStart(NamedTuple):
    about: dict[str, Any]  # a policy's description, with the `agent` that made it
    trees: dict[str, Tree]  # its `policy`, and the agent's `state` if that was there

    @classmethod
    def of_winner(cls, path: str, reporter: Reporter) -> "StoredStart":
        try:
            folder = RunFolder.open(path)
            about, policy, member = stored_member(folder, None, reporter.note)
            name, found = folder.config()["agent"]["name"], checkpoints.newest(folder, "state", reporter.note)
        except InputError as error:
            raise InputError(f"start_from: {error}") from None
        stored = migrate(found.tree, found.about) if found else {}
        members = stored["identity"].tolist() if "identity" in stored else []  # a clone is not among them
        agents = {key: own for key, own in stored.items() if key.startswith(_AGENT) and member in members}
        agents = shards.take(agents, {"members": [members.index(member)] if agents else []}.get)
        state = {key.removeprefix(_AGENT): own[0] for key, own in agents.items()}
        state = state if all(jnp.isfinite(own).all() for own in state.values()) else {}  # it may have diverged since
        described = {key: about[key] for key in ("kind", "structure", "spaces") if key in about}
        return cls(described | {"agent": name}, {"start": {"policy": policy} | ({"state": state} if state else {})})

    @classmethod
    def kept_in(cls, folder: RunFolder, path: str, reporter: Reporter) -> "StoredStart":
        try:
            about, (tree,) = arrays.read(folder.path / START, "start")
        except arrays.DamagedError:
            reporter.note(f"Warning: {folder.path / START} is lost or damaged, so {path} is read again.")
            return cls.of_winner(path, reporter)
        return cls(about, {"start": tree})

    def keep_in(self, folder: RunFolder) -> None:
        arrays.write(folder.path / START, jax.device_get(self.trees), self.about)

    def opened(self, path: str) -> Start:
        tree = self.trees["start"]
        return Start(path, self.about["agent"], from_stored(self.about, tree["policy"]), tree.get("state", {}))
