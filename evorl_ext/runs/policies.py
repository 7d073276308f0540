"""Saves and loads every member's policy, through orbax."""

import os
from typing import Any

import jax
import jax.numpy as jnp
from orbax.checkpoint import v1 as ocp

from evorl_ext.errors import InputError
from evorl_ext.networks.policy import ActorPolicy, Policy
from evorl_ext.networks.recurrent import RecurrentPolicy
from evorl_ext.runs.folder import FORMAT_VERSION, POLICIES, RunFolder, check_version
from evorl_ext.trees import all_finite, take

_KINDS: dict[str, Any] = {"actor": ActorPolicy, "recurrent": RecurrentPolicy}


def save_policies(folder: RunFolder, policies: Any, best_member: int) -> None:
    """`policies` is one policy whose arrays have a row per member."""
    kind = next(name for name, cls in _KINDS.items() if isinstance(policies, cls))
    structure, arrays = policies.to_stored()
    about = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "structure": structure,
        "best_member": best_member,
    }
    # Host arrays carry no device layout, so they load on any machine.
    ocp.save(folder.path.resolve() / POLICIES, jax.device_get(arrays), custom_metadata=about)


def load_member(folder: RunFolder, member: int | None) -> tuple[Policy, int]:
    """A member's policy and its index; the winner's if `member` is None."""
    path = folder.path.resolve() / POLICIES
    if not path.is_dir():
        raise InputError(f"{folder.path} holds no policies: its run has not finished.")
    try:
        about: Any = ocp.metadata(path).custom_metadata or {}
        check_version(about, path)
        arrays = ocp.load(path)
    except InputError:
        raise
    except Exception as error:  # orbax and tensorstore raise many kinds on damage
        raise InputError(f"The policies in {path} are damaged: {str(error).splitlines()[0][:200]}") from error

    size = len(jax.tree.leaves(arrays)[0])
    member = about["best_member"] if member is None else member
    if not 0 <= member < size:
        raise InputError(f"{folder.path} has no member {member}: choose from 0 to {size - 1}.")
    arrays = jax.tree.map(jnp.asarray, take(arrays, member))
    if not all_finite(arrays):
        raise InputError(f"Member {member} of {folder.path} diverged: its weights are not finite. Choose another.")
    return _KINDS[about["kind"]].from_stored(about["structure"], arrays), member


def load_policy(path: str | os.PathLike[str], member: int | None = None) -> Policy:
    """The winner of the run in `path`, or another `member`.

    Use it as `carry = policy.reset(key)`, then `action, carry = policy(obs, carry)`.
    """
    return load_member(RunFolder.open(path), member)[0]
