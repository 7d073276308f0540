"""Saves and loads every member's policy, through orbax."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.reporter import PlainReporter
from evorl_ext.storage import checkpoints, shards
from evorl_ext.storage.arrays import DamagedError
from evorl_ext.storage.folder import POLICIES, RunFolder, shards_in
from evorl_ext.storage.policy_forms import from_stored
from evorl_ext.storage.trust import opening
from evorl_ext.trees import Tree, all_finite, take


def save_policies(folder: RunFolder, arrays: Tree, about: dict[str, Any], members: list[int] | None = None) -> None:
    """`arrays` and `about` are from `stored_form`. Given the `members` of their rows, they are this process's shard."""
    rows = None if members is None else {"policies": dict.fromkeys(arrays, members)}
    shards.write(folder.path / POLICIES, {"policies": arrays}, about, rows)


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
            about, arrays = shards.read(path, "policies")
        except DamagedError as error:
            raise InputError(f"The policies in {path} are damaged: {error}. {remedy}") from error
        return about, arrays
    if (summary := folder.summary()) is not None:
        found = checkpoints.newest(folder, "policies", note)
        # A play-off, or a last comparison, may have chosen another winner than the checkpoint's.
        same = found and (found.round, found.about["best_member"]) == (summary["rounds"], summary["best_member"])
        if not (found and same) or "playoff" in summary:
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
    about, arrays = _stored(folder, note)
    size = jax.tree.leaves(arrays)[0].shape[0]
    member = about["best_member"] if member is None else member
    if member not in range(size):
        raise InputError(f"{folder.path} has no member {member!r}: choose from 0 to {size - 1}.")
    arrays = jax.tree.map(jnp.asarray, take(shards.take(arrays, lambda _: [member]), 0))
    if not all_finite(arrays):
        raise InputError(f"Member {member} of {folder.path} diverged: its weights are not finite. Choose another.")
    return about, arrays, member


def load_policy(path: str | os.PathLike[str], member: int | None = None, *, trust: bool | None = None) -> Policy:
    """The winner of the run in `path`, or another `member`. An unfinished run gives its fittest so far.

    Use it as `carry = policy.reset(key)`, then `action, carry = policy(obs, carry)`.
    A run of yours with your own classes imports their modules. Someone else's does so only with `trust=True`.
    """
    with opening(path, trust, PlainReporter().note):
        return load_member(RunFolder.open(path), member, lambda text: warnings.warn(text, stacklevel=1))[0]
