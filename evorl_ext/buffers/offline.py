"""A dataset in an agent's units, packed so that a batch is one gather."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.buffers.batch import Batch, Packed, numbers, observations
from evorl_ext.buffers.weighing import Weighing
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.trees import Tree, take

_SLACK = 0.025  # as a share of an action's range
_ALIGNMENT = 64  # JAX's CPU devices share host memory, without a copy, only on this boundary


def _aligned_empty(rows: int, columns: int, dtype: type = np.float32) -> np.ndarray:
    size = rows * columns * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(rows, columns)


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
    """A dataset in an agent's units, to draw batches from. It is a pytree: pass it to `jit` as an argument.

    Attributes:
        obs_dim: The numbers in an observation.
        action_dim: The numbers in an action.
    """

    rows: Tree
    obs_dim: int = field(metadata={"static": True})
    action_dim: int = field(metadata={"static": True})
    terms: Any = None  # of each row's reward, and then its costs
    weighing: Weighing | None = None  # with one, batches get their rewards from those

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        scaling: Scaling,
        reward_scale: float = 1.0,
        reward_shift: float = 0.0,
        clip_actions: bool = False,
        pixels: int = 0,
    ) -> "OfflineBuffer":
        """Bring a dataset into an agent's units.

        Args:
            dataset: From `load_dataset` or `collect`.
            scaling: The maps to the agent's units. Give the same one to `Agent.policy`.
            reward_scale: Multiplies each reward.
            reward_shift: Is then added to it.
            clip_actions: Whether actions well past the bounds are clipped, and not refused.
            pixels: The agent's `pixels`. So many entries at the end of an observation are kept as bytes.

        Returns:
            The buffer.

        Raises:
            InputError: If the dataset's actions do not fit `scaling`, or its images are not bytes.
        """
        obs_dim, action_dim, discrete = dataset.obs.shape[1], dataset.action.shape[1], dataset.about.discrete
        mean, std, low, high = map(np.asarray, scaling.checked(obs_dim, action_dim))
        if discrete and ((dataset.action < low) | (dataset.action > high) | (dataset.action % 1 != 0)).any():
            raise InputError(
                "The dataset's actions are discrete, and not all among the options of scaling. "
                "If they are amounts, load it with discrete=False."
            )
        if not clip_actions and (problem := past_bounds(dataset.action, low, high)):
            raise InputError(f"The dataset's {problem} of scaling. Mend either, or pass clip_actions=True.")
        kept = obs_dim - pixels
        rows = _aligned_empty(len(dataset), 2 * (kept + action_dim) + 3)
        view = {name: rows[:, where] for name, where in _columns(kept, action_dim).items()}
        for name, column in view.items():
            column[:] = getattr(dataset, name)[:, :kept] if name.endswith("obs") else getattr(dataset, name)

        for obs in (view["obs"], view["next_obs"]):
            obs -= mean[:kept]
            obs /= std[:kept]
        for action in (view["action"], view["next_action"]):
            if discrete:
                action -= low
            else:
                action -= (high + low) / 2
                action /= np.where(high > low, (high - low) / 2, np.inf)
                np.clip(action, -1, 1, out=action)
        view["reward"] *= reward_scale
        view["reward"] += reward_shift
        if not pixels:
            return cls(rows, obs_dim, action_dim)
        images = _aligned_empty(len(dataset), 2 * pixels, np.uint8)
        for place, obs in zip(np.split(images, 2, axis=1), (dataset.obs, dataset.next_obs), strict=True):
            place[:] = obs[:, kept:]
            if (place != obs[:, kept:]).any():
                raise InputError("The dataset's images must hold whole numbers from 0 to 255, as the task's do.")
        return cls(Packed(rows, images), obs_dim, action_dim)

    @property
    def size(self) -> int:
        """The transitions that it holds."""
        return len(numbers(self.rows))

    @property
    def rewards(self) -> Any:
        """Of every row, after any scale and shift."""
        return numbers(self.rows)[:, _columns(0, 0)["reward"]]

    def sample(self, key: jax.Array, batch_size: int) -> Batch:
        """Draw transitions uniformly, with replacement.

        Args:
            key: A random key.
            batch_size: How many.

        Returns:
            A `Batch`.
        """
        return self.at(self.draw(key, batch_size))

    def draw(self, key: jax.Array, batch_size: int) -> jax.Array:
        """The rows that `sample` takes."""
        return jax.random.randint(key, (batch_size,), 0, self.size, jnp.int32)

    def at(self, index: jax.Array | np.ndarray) -> Batch:
        """Those rows."""
        rows, terms = jax.tree.map(lambda rows: jnp.asarray(rows)[index], (self.rows, self.terms))
        batch = self._batch(rows, jnp)
        return batch if self.weighing is None else batch._replace(reward=self.weighing(terms))

    def on_host(self, index: np.ndarray) -> Any:
        """Those rows as a batch of numpy arrays, with no program to compile."""
        return self._batch(take(self.rows, index), np)

    def _batch(self, rows: Tree, xp: Any) -> Batch:
        obs, next_obs, rest = observations(rows, self.obs_dim, xp)
        batch = Batch(**{name: rest[:, at] for name, at in _columns(0, self.action_dim).items()})
        return batch._replace(obs=obs, next_obs=next_obs)
