"""Saves and loads every member's policy, through orbax."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.own.agent import OwnPolicy
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import ActorPolicy, Policy
from evorl_ext.networks.recurrent import RecurrentPolicy
from evorl_ext.runs import checkpoints
from evorl_ext.runs.arrays import DamagedError, read, write
from evorl_ext.runs.folder import POLICIES, RunFolder
from evorl_ext.trees import Tree, all_finite, take

_REBUILD = "To make them again from the last checkpoint, remove summary.json and resume the run."
_KINDS: dict[str, Any] = {"actor": ActorPolicy, "recurrent": RecurrentPolicy, "own": OwnPolicy}


def stored_form(policies: Any, best_member: int) -> tuple[Tree, dict[str, Any]]:
    """The arrays and their description. `policies` is one policy whose arrays have a row per member."""
    kind = next(name for name, cls in _KINDS.items() if isinstance(policies, cls))
    structure, arrays = policies.to_stored()
    return jax.tree.map(np.asarray, arrays), {"kind": kind, "structure": structure, "best_member": best_member}


def save_policies(folder: RunFolder, policies: Any, best_member: int) -> None:
    arrays, about = stored_form(policies, best_member)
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
    return _KINDS[about["kind"]].from_stored(about["structure"], arrays), member


def load_policy(path: str | os.PathLike[str], member: int | None = None) -> Policy:
    """The winner of the run in `path`, or another `member`. An unfinished run gives its fittest so far.

    Use it as `carry = policy.reset(key)`, then `action, carry = policy(obs, carry)`.
    """
    return load_member(RunFolder.open(path), member, lambda text: warnings.warn(text, stacklevel=1))[0]
