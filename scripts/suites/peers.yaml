# The first five minutes of `auto` and of two other libraries' SAC. Give it one core, as with `taskset -c 0`.
seeds: [1]
timed: true
arms:
  evorl-ext: [auto]
  Stable-Baselines3: [sb3-sac]
  SBX: [sbx-sac]
tasks:
  Walker2d-v5:
    config: [env=gymnasium:Walker2d-v5, budget.minutes=5]
