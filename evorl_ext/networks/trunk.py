"""What lies between an observation and a perceptron: an encoder of images and categories, and a memory."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.spaces import GRID_CATEGORIES, ObsSpec, Part

IMAGE_FEATURES = 128
_SMALL = 12  # the side of an image that needs no shrinking
_CELL_FEATURES = 8
_INIT = nn.initializers.he_normal()


def patches(x: jax.Array, kernel: int) -> jax.Array:
    """Each `kernel` x `kernel` window of (batch, height, width, channel), as channels.

    A product with these is a convolution, and inside a loop a CPU trains it ten times as fast as XLA's own.
    """
    height, width = x.shape[1] - kernel + 1, x.shape[2] - kernel + 1
    shifts = itertools.product(range(kernel), repeat=2)
    return jnp.concatenate([x[:, i : i + height, j : j + width] for i, j in shifts], axis=-1)


def _folded(x: jax.Array, stride: int) -> jax.Array:
    """Each `stride` x `stride` block as one pixel. The edges are filled up with zeros."""
    for axis in (1, 2):
        if missing := -x.shape[axis] % stride:
            x = jnp.concatenate([x, jnp.zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]))], axis)
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height // stride, stride, width // stride, -1)
    return x.swapaxes(2, 3).reshape(batch, height // stride, width // stride, -1)


class Convolution(nn.Module):
    """With no padding. Its weights are those of a Dense layer on `patches`, in both forms."""

    side: int
    features: int

    @nn.compact
    def __call__(self, x: jax.Array, native: bool = False) -> jax.Array:
        """`native` uses XLA's own convolution, which is the one for an accelerator."""
        kernel = self.param("kernel", _INIT, (self.side**2 * x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if native:
            window, layouts = kernel.reshape(self.side, self.side, -1, self.features), ("NHWC", "HWIO", "NHWC")
            x = x.astype(kernel.dtype)
            return jax.lax.conv_general_dilated(x, window, (1, 1), "VALID", dimension_numbers=layouts) + bias
        x = patches(x, self.side)
        return (x.reshape(-1, x.shape[-1]) @ kernel + bias).reshape(*x.shape[:3], -1)


class ConvEncoder(nn.Module):
    """Strided convolutions until the image is small, one of 3 x 3, and a Dense layer."""

    part: Part

    @nn.compact
    def __call__(self, pixels: jax.Array, native: bool = False) -> jax.Array:
        names = (f"Dense_{layer}" for layer in itertools.count())  # as stored weights have them

        def convolve(x: jax.Array, side: int, features: int) -> jax.Array:
            return nn.relu(Convolution(side, features, name=next(names))(x, native))

        at, features = self.part.sides, 16
        x = jnp.moveaxis(pixels.reshape(-1, *self.part.shape), (at + 1, at + 2), (1, 2))
        x = x.reshape(*x.shape[:3], -1)
        x = self._embedded(x) if self.part.is_grid else x / self.part.top
        while (side := min(x.shape[1:3])) > _SMALL:
            x, features = convolve(_folded(x, 4 if side > 3 * _SMALL else 2), 2, features), 32
        x = convolve(x, 3, features).reshape(len(pixels), -1)
        x = nn.Dense(IMAGE_FEATURES, kernel_init=_INIT, name=next(names))(x)
        return nn.relu(nn.LayerNorm(use_fast_variance=False)(x))

    def _embedded(self, cells: jax.Array) -> jax.Array:
        """A few features for each cell. Its numbers count as amounts too, so one past the categories is not lost."""
        rows = cells.reshape(-1, cells.shape[-1])
        one_hot = (rows[..., None] == jnp.arange(GRID_CATEGORIES)).reshape(len(rows), -1).astype(jnp.float32)
        features = nn.Dense(_CELL_FEATURES, kernel_init=nn.initializers.normal(0.5), name="categories")(one_hot)
        features += nn.Dense(_CELL_FEATURES, use_bias=False, name="amounts")(rows / GRID_CATEGORIES)
        return features.reshape(*cells.shape[:3], -1)


class GRU(nn.Module):
    size: int

    @nn.compact
    def __call__(self, hidden: jax.Array, x: jax.Array, restart: jax.Array | None = None) -> jax.Array:
        """The next hidden state. With `restart`, the one after each of several steps, from zero where it is set."""
        seen = nn.Dense(3 * self.size)(x)  # for all steps at once
        kernel = self.param("recall", nn.initializers.lecun_normal(), (self.size, 3 * self.size), jnp.float32)

        def step(hidden: jax.Array, seen: jax.Array) -> jax.Array:
            (x_reset, x_keep, x_new), (reset, keep, new) = jnp.split(seen, 3, -1), jnp.split(hidden @ kernel, 3, -1)
            keep = nn.sigmoid(x_keep + keep)
            return keep * hidden + (1 - keep) * jnp.tanh(x_new + nn.sigmoid(x_reset + reset) * new)

        def restarting_step(hidden: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            seen, restart = inputs
            hidden = step(jnp.where(restart[:, None], 0, hidden), seen)
            return hidden, hidden

        return step(hidden, seen) if restart is None else jax.lax.scan(restarting_step, hidden, (seen, restart))[1]


class Trunk(nn.Module):
    """Observations to features. Those of a memory come after the observation's own."""

    spec: ObsSpec
    memory: int = 0  # the size of a GRU
    unread: tuple[str, ...] = ()  # parts that it leaves out

    @nn.compact
    def __call__(
        self, obs: jax.Array, hidden: jax.Array | None = None, restart: jax.Array | None = None, native: bool = False
    ) -> tuple[jax.Array, jax.Array | None]:
        rows, parts = obs.reshape(-1, self.spec.size), []
        for part, at in self.spec.places().items():
            if part.name in self.unread:
                continue
            x = rows[:, at]
            if part.options:
                x = (x[..., None] == jnp.arange(part.options[0], part.options[1] + 1)).reshape(len(rows), -1)
            parts.append(ConvEncoder(part)(x, native) if part.is_image else x.astype(jnp.float32))
        features = jnp.concatenate(parts, axis=-1).reshape(*obs.shape[:-1], -1)
        if hidden is None:
            return features, None
        hidden = GRU(self.memory)(hidden, features, restart)
        return jnp.concatenate([features, hidden], axis=-1), hidden

    @property
    def outputs(self) -> int:
        def width(part: Part) -> int:
            each = part.options[1] - part.options[0] + 1 if part.options else 1
            return IMAGE_FEATURES if part.is_image else part.size * each

        return sum(map(width, self.spec.without(self.unread).parts)) + self.memory

    @nn.nowrap
    def first_hidden(self, *lead: int) -> jax.Array | None:
        return jnp.zeros((*lead, self.memory), jnp.float32) if self.memory else None
