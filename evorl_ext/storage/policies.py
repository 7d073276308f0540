"""Saves and loads every member's policy, through orbax."""

import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.reporter import PlainReporter
from evorl_ext.storage import checkpoints, shards
from evorl_ext.storage.arrays import DamagedError
from evorl_ext.storage.folder import POLICIES, RunFolder, shards_in
from evorl_ext.storage.migrations import current_policies
from evorl_ext.storage.policy_forms import from_stored, stored_form
from evorl_ext.storage.trust import opening
from evorl_ext.trees import Tree, take


class Policies(NamedTuple):
    """All members' policies in order or, where each process writes a shard, those of its own `members`."""

    rows: dict[str, Policy]  # for each group, one policy whose arrays have a row per member
    groups: list[str]  # the one whose row is each member's policy
    best_member: int
    winner: Policy
    members: list[int] | None = None  # padding is -1

    def with_member(self, policy: Policy, group: str) -> "Policies":
        """With one more, whose number comes after the others'."""
        added = take(self.rows, 0) | {group: policy}  # every group has a row for every member
        rows = jax.tree.map(lambda by_member, one: np.concatenate([by_member, [one]]), self.rows, added)
        members = None if self.members is None else [*self.members, len(self.groups)]
        return self._replace(rows=rows, groups=[*self.groups, group], members=members)

    def stored(self, config: Any) -> tuple[Tree, dict[str, Any], shards.Rows | None]:
        """The arrays, their description, and their rows if they are a shard."""
        sections = getattr(config, "groups", {})
        forms = {
            name: stored_form(self.rows[name], sections.get(name, config).agent) for name in dict.fromkeys(self.groups)
        }
        arrays, described = ({name: form[i] for name, form in forms.items()} for i in range(2))
        about = {"groups": described, "member_groups": self.groups, "best_member": self.best_member}
        return arrays, about, None if self.members is None else dict.fromkeys(arrays, self.members)


def save_policies(folder: RunFolder, policies: Policies, config: Any) -> None:
    arrays, about, rows = policies.stored(config)
    shards.write(folder.path / POLICIES, {"policies": arrays}, about, None if rows is None else {"policies": rows})


def are_whole(folder: RunFolder) -> bool:
    try:
        return bool(shards.read(folder.path / POLICIES, "policies"))
    except DamagedError:
        return False


def _stored(folder: RunFolder, note: Callable[[str], None]) -> tuple[dict[str, Any], Tree]:
    path = folder.path / POLICIES
    remedy = folder.train_again_hint()
    if folder.checkpoint_rounds():
        remedy = f"To make them again from the last checkpoint: {folder.resume_command}"
    if shards_in(path):
        try:
            return current_policies(*shards.read(path, "policies"))
        except DamagedError as error:
            raise InputError(f"The policies in {path} are damaged: {error}. {remedy}") from error
    if (summary := folder.summary()) is not None:
        found = checkpoints.newest(folder, "policies", note)
        # A play-off, or a last comparison, may have chosen another winner than the checkpoint's.
        same = found and (found.round, found.about["best_member"]) == (summary["rounds"], summary["best_member"])
        if not (found and same) or "playoff" in summary or "front" in summary:
            raise InputError(f"The run has finished, but its policies in {path} are gone. {remedy}")
        note(f"The policies in {path} are gone. This one is from the run's last checkpoint.")
        return found.about, found.tree
    if (found := checkpoints.newest(folder, "policies", note)) is None:
        raise InputError(f"{folder.path} holds no policy yet: it has no checkpoint. {folder.resume_hint()}")
    note(f"The run in {folder.path} has not finished. This policy is from its checkpoint of round {found.round}.")
    return found.about, found.tree


def load_member(folder: RunFolder, member: int | None, note: Callable[[str], None]) -> tuple[Policy, int]:
    """A member's policy and its index; the winner's, or the fittest so far, if `member` is None."""
    about, arrays, member = stored_member(folder, member, note)
    return from_stored(about, arrays), member


def stored_member(folder: RunFolder, member: int | None, note: Callable[[str], None]) -> tuple[Any, Tree, int]:
    """Its policy's description and arrays, and its number."""
    about, arrays = _stored(folder, note)
    size = len(about["member_groups"])
    if member is None and (folder.summary() or {}).get("within_limits") is False:
        note(f"Warning: no member of {folder.path} is known to be within its limits. This is only the closest.")
    member = about["best_member"] if member is None else member
    if member not in range(size):
        raise InputError(f"{folder.path} has no member {member!r}: choose from 0 to {size - 1}.")
    group = about["member_groups"][int(member)]
    arrays = take(shards.take(arrays[group], lambda _: [member]), 0)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays)):
        raise InputError(f"Member {member} of {folder.path} diverged: its weights are not finite. Choose another.")
    return about["groups"][group], jax.device_put(arrays), member


def load_policy(path: str | os.PathLike[str], member: int | None = None, *, trust: bool | None = None) -> Policy:
    """Load a run's policy. Use it as `carry = policy.reset(key)`, then `action, carry = policy(obs, carry)`.

    Args:
        path: The run's folder. An unfinished run gives its fittest member so far.
        member: Whose policy; by default the winner's.
        trust: Whether to import the `python:` names in the run, which runs their code. By default, only if it is yours.

    Returns:
        A policy that takes raw observations, and acts in the environment's units.
    """
    with opening(path, trust, PlainReporter().note):
        return load_member(RunFolder.open(path), member, lambda text: warnings.warn(text, stacklevel=1))[0]
