"""A dataset in an agent's units, packed so that a batch is one gather."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.buffers.batch import Batch
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling

_SLACK = 0.025  # as a share of an action's range
_ALIGNMENT = 64  # JAX's CPU devices share host memory, without a copy, only on this boundary


def _aligned_empty(rows: int, columns: int) -> np.ndarray:
    size = rows * columns * 4
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(np.float32).reshape(rows, columns)


def past_bounds(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> str | None:
    """In words, the first entry that goes further past a bound than is clipped without asking."""
    least, most, slack = action.min(axis=0), action.max(axis=0), _SLACK * (high - low)
    for i in np.flatnonzero((least < low - slack) | (most > high + slack)):
        return f"action entry {i} spans [{least[i]:g}, {most[i]:g}], past the bounds [{low[i]:g}, {high[i]:g}]"
    return None


def _columns(obs_dim: int, action_dim: int) -> dict[str, slice | int]:
    middle = 2 * obs_dim
    return {
        "obs": slice(0, obs_dim),
        "next_obs": slice(obs_dim, middle),
        "action": slice(middle, middle + action_dim),
        "next_action": slice(middle + action_dim, -3),
        "reward": -3,
        "terminated": -2,
        "has_next_action": -1,
    }


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OfflineBuffer:
    """A dataset in an agent's units, to draw batches from. It is a pytree: pass it to `jit` as an argument."""

    rows: jax.Array | np.ndarray
    obs_dim: int = field(metadata={"static": True})
    action_dim: int = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        scaling: Scaling,
        reward_scale: float = 1.0,
        reward_shift: float = 0.0,
        clip_actions: bool = False,
    ) -> "OfflineBuffer":
        """Rewards are scaled, then shifted. Actions well past the bounds are an error, unless `clip_actions`."""
        obs_dim, action_dim = dataset.obs.shape[1], dataset.action.shape[1]
        if dataset.about.discrete:
            raise InputError("The dataset's actions are discrete. If they are amounts, load it with discrete=False.")
        scaling = scaling.checked(obs_dim, action_dim)
        if not clip_actions and (problem := past_bounds(dataset.action, scaling.action_low, scaling.action_high)):
            raise InputError(f"The dataset's {problem} of scaling. Mend either, or pass clip_actions=True.")
        rows = _aligned_empty(len(dataset), 2 * (obs_dim + action_dim) + 3)
        view = {name: rows[:, where] for name, where in _columns(obs_dim, action_dim).items()}
        for name, column in view.items():
            column[:] = getattr(dataset, name)

        mean, std, low, high = map(np.asarray, scaling)
        for obs in (view["obs"], view["next_obs"]):
            obs -= mean
            obs /= std
        for action in (view["action"], view["next_action"]):
            action -= (high + low) / 2
            action /= np.where(high > low, (high - low) / 2, np.inf)
            np.clip(action, -1, 1, out=action)
        view["reward"] *= reward_scale
        view["reward"] += reward_shift
        return cls(rows, obs_dim, action_dim)

    def sample(self, key: jax.Array, batch_size: int) -> Batch:
        """Draw uniformly, with replacement."""
        return self.at(self.draw(key, batch_size))

    def draw(self, key: jax.Array, batch_size: int) -> jax.Array:
        """The rows that `sample` takes."""
        return jax.random.randint(key, (batch_size,), 0, len(self.rows), jnp.int32)

    def at(self, index: jax.Array) -> Batch:
        """Those rows."""
        rows = jnp.asarray(self.rows)[index]
        return Batch(**{name: rows[:, at] for name, at in _columns(self.obs_dim, self.action_dim).items()})
