"""Saves and loads every member's policy, through orbax."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.storage import checkpoints
from evorl_ext.storage.arrays import DamagedError, read, write
from evorl_ext.storage.folder import POLICIES, RunFolder
from evorl_ext.storage.policy_forms import from_stored
from evorl_ext.trees import Tree, all_finite, take

_REBUILD = "To make them again from the last checkpoint, remove summary.json and resume the run."


def save_policies(folder: RunFolder, arrays: Tree, about: dict[str, Any]) -> None:
    """`arrays` and `about` are from `stored_form`."""
    write(folder.path / POLICIES, {"policies": arrays}, about)


def _stored(folder: RunFolder, note: Callable[[str], None]) -> tuple[dict[str, Any], Tree]:
    path = folder.path / POLICIES
    if path.is_dir():
        try:
            about, (arrays,) = read(path, "policies")
        except DamagedError as error:
            raise InputError(f"The policies in {path} are damaged: {error}. {_REBUILD}") from error
        return about, arrays
    if (found := checkpoints.newest(folder, "policies", note)) is None:
        raise InputError(f"{folder.path} holds no policy yet: it has no checkpoint. {folder.resume_hint()}")
    note(f"The run in {folder.path} has not finished. This policy is from its checkpoint of round {found.round}.")
    return found.about, found.tree


def load_member(folder: RunFolder, member: int | None, note: Callable[[str], None]) -> tuple[Policy, int]:
    """A member's policy and its index; the winner's, or the fittest so far, if `member` is None."""
    about, arrays = _stored(folder, note)
    size = len(jax.tree.leaves(arrays)[0])
    member = about["best_member"] if member is None else member
    if member not in range(size):
        raise InputError(f"{folder.path} has no member {member!r}: choose from 0 to {size - 1}.")
    arrays = jax.tree.map(jnp.asarray, take(arrays, member))
    if not all_finite(arrays):
        raise InputError(f"Member {member} of {folder.path} diverged: its weights are not finite. Choose another.")
    return from_stored(about, arrays), member


def load_policy(path: str | os.PathLike[str], member: int | None = None) -> Policy:
    """The winner of the run in `path`, or another `member`. An unfinished run gives its fittest so far.

    Use it as `carry = policy.reset(key)`, then `action, carry = policy(obs, carry)`.
    """
    return load_member(RunFolder.open(path), member, lambda text: warnings.warn(text, stacklevel=1))[0]
