import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# More devices than cores, so that uneven populations are tested on any machine.
jax.config.update("jax_num_cpu_devices", 4)
# Most of the suite is compiling. The tests that start a process of their own still optimise.
jax.config.update("jax_disable_most_optimizations", True)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture
def real_data():
    if "EVORL_EXT_TEST_DATA" not in os.environ:
        pytest.skip("set EVORL_EXT_TEST_DATA to the folder of real datasets")
    return Path(os.environ["EVORL_EXT_TEST_DATA"])
