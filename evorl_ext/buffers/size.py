"""The size of a replay buffer's row. A plan needs it before JAX is imported."""


def row_bytes(obs_dim: int, action_dim: int, pixels: int) -> int:
    """A pixel takes one byte, and every other number four."""
    return 4 * (2 * (obs_dim - pixels) + action_dim + 3) + 2 * pixels
