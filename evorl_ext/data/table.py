"""A dataset in an agent's units, packed so that a batch is one gather."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.data.batch import Batch
from evorl_ext.data.dataset import Dataset
from evorl_ext.networks.normalize import Scaling

_ALIGNMENT = 64  # JAX's CPU devices share host memory, without a copy, only on this boundary


def _aligned_empty(rows: int, columns: int) -> np.ndarray:
    size = rows * columns * 4
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(np.float32).reshape(rows, columns)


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
class Table:
    rows: jax.Array | np.ndarray
    obs_dim: int = field(metadata={"static": True})
    action_dim: int = field(metadata={"static": True})

    @classmethod
    def of(cls, dataset: Dataset, scaling: Scaling, reward_scale: float = 1.0, reward_shift: float = 0.0) -> "Table":
        obs_dim, action_dim = dataset.obs.shape[1], dataset.action.shape[1]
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
            action /= (high - low) / 2
            np.clip(action, -1, 1, out=action)
        view["reward"] *= reward_scale
        view["reward"] += reward_shift
        return cls(rows, obs_dim, action_dim)

    def sample(self, key: jax.Array, batch_size: int) -> Batch:
        index = jax.random.randint(key, (batch_size,), 0, len(self.rows), jnp.int32)
        rows = jnp.asarray(self.rows)[index]
        return Batch(**{name: rows[:, at] for name, at in _columns(self.obs_dim, self.action_dim).items()})
