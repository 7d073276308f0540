import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_array_equal

from evorl_ext.backend.threefry import fused, ordinary


def draws(key):
    first, second = jax.random.split(jax.random.fold_in(key, 2**32 - 1))
    return (
        jax.random.key_data(jax.random.split(first, (3, 2))),
        jax.random.bits(first),
        jax.random.bits(second, (5,), jnp.uint16),
        jax.random.uniform(second, (7, 3)),
        jax.vmap(lambda key: jax.random.randint(key, (4,), 0, 1000))(jax.random.split(second, 3)),
    )


@pytest.mark.parametrize("seed", [0, 2**31 - 1])
def test_a_fused_key_draws_jaxs_own_numbers(seed):
    key = jax.random.key(seed)
    assert str(fused(key).dtype) == "key<fused>"
    for ours, theirs in zip(jax.jit(draws)(fused(key)), jax.jit(draws)(key), strict=True):
        assert_array_equal(ours, theirs)
    assert ordinary(fused(fused(key))) == key


def test_other_kinds_of_key_are_left_alone():
    key = jax.random.key(0, impl="rbg")
    assert fused(key) is key
    assert ordinary(key) is key


def test_a_raw_key_is_taken():
    assert fused(jax.random.PRNGKey(3)) == fused(jax.random.key(3))
