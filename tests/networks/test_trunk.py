import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import KEY
from numpy.testing import assert_allclose

from evorl_ext.networks.trunk import Trunk, patches
from evorl_ext.spaces import ObsSpec, Part


def test_a_product_with_patches_is_a_convolution():
    image, kernel = np.float32(np.random.default_rng(0).normal(size=(2, 2, 6, 5, 3)))
    kernel = kernel.ravel()[:108].reshape(3, 3, 3, 4)
    wanted = nn.Conv(4, (3, 3), padding="VALID", use_bias=False).apply({"params": {"kernel": kernel}}, image)
    assert_allclose(patches(image, 3) @ kernel.reshape(27, 4), wanted, atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 84, 84), (96, 97, 3), (4, 30, 30, 3), (8, 8, 12), (16, 16), (4, 210, 1)])
def test_an_image_of_any_form_gives_as_many_features_as_the_trunk_says(shape):
    trunk = Trunk(ObsSpec((Part.of("screen", shape, "uint8"), Part("speed", (2,)))))
    obs = jax.ShapeDtypeStruct((5, 3, trunk.spec.size), np.float32)
    assert jax.eval_shape(trunk.init_with_output, KEY, obs)[0][0].shape == (5, 3, trunk.outputs)
    assert trunk.outputs == 130


def test_categories_become_one_hot():
    trunk = Trunk(ObsSpec((Part("room", (), options=(1, 3)), Part("speed", (1,)))))
    assert trunk.apply({}, np.float32([[3, 0.5], [1, 2]]))[0].tolist() == [[0, 0, 1, 0.5], [1, 0, 0, 2]]
