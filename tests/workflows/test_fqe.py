import jax
import numpy as np
import pytest
from helpers import KEY, Dial, Target, unit_scaling

from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.workflows.ope.fqe import FQE, FQEInputs
from evorl_ext.workflows.recording import collect
from evorl_ext.workflows.trainer import Task


def test_fqe_finds_each_policys_known_value_whatever_training_did_to_the_rewards():
    env = Target(max_steps=9, terminate_at=3)
    data = collect(env, KEY, 300)

    @jax.jit
    def estimates(aims, task):
        return jax.lax.map(lambda aim: FQE((32, 32), 1500, 64)(KEY, Dial(), {"aim": aim}, task).fitness, aims)

    aims = np.float32([0.5, 0.0, -0.5])
    for scale, shift in ((1.0, 0.0), (0.01, -1.0)):
        inputs = FQEInputs(data.first_obs, 0.5, 0.1, 1e-2, np.abs(data.reward).mean(), scale, shift)
        task = Task(unit_scaling(), OfflineBuffer.of(data, unit_scaling(), scale, shift), inputs)
        assert estimates(aims, task).tolist() == pytest.approx(-1.75 * (aims - 0.5) ** 2, abs=0.06)
