"""Probes to plan by."""

from evorl_ext.planning.probes import Probes

# Made up, as no GPU has been timed. Small kernels bound an update of up to 8 members, and a step of thousands.
MADE_UP_GPU = Probes(
    by_members={1: 3e-4, 8: 3.6e-4, 64: 1.2e-3},
    by_batch={256: 3e-4, 2048: 3.4e-4, 16384: 6e-4},
    by_envs={64: 1e-3, 2048: 1.2e-3, 32768: 4e-3},
    memory=60 * 2**30,
)

# Recorded on half of one core of an AMD EPYC, with gymnax's Pendulum. A training run had the other half.
RECORDED_CPU = Probes(
    by_members={1: 0.029, 8: 0.208, 64: 2.89},
    by_batch={256: 0.029, 2048: 0.240, 16384: 2.36},
    by_envs={64: 1.13e-5, 2048: 4.39e-4, 32768: 6.13e-3},
    memory=20_855_721_984,
)
