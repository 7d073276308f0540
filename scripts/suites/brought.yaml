# Tasks as people bring them. Give it one core, as with `taskset -c 0`, once scripts/try_libraries.py has installed them.
# `stop.at` only ends a run early: its plan is that of the whole budget.
seeds: [1, 2, 3]
timed: true
arms:
  auto: [auto]
tasks:
  DoorKey-5x5:
    config: [env=gymnasium:MiniGrid-DoorKey-5x5-v0, budget.minutes=10, stop.at=0.958]
    target: 0.95
  Unlock:
    config: [env=gymnasium:MiniGrid-Unlock-v0, budget.minutes=10, stop.at=0.958]
    target: 0.95
  FetchReach:
    config: [env=gymnasium:FetchReach-v4, budget.minutes=10, stop.at=-2.5]
  FetchPush:
    config: [env=gymnasium:FetchPush-v4, budget.minutes=30, stop.at=-16]
  parking:
    config: [env=gymnasium:parking-v0, budget.minutes=10]
    target: -8
  Pendulum with no velocity:
    config: [env=gymnasium:Pendulum-v1, "env_options.hide_obs=[2]", budget.minutes=10, budget.env_steps=50000]
    target: -220
  Snake:
    config: [env=jumanji:Snake-v1, budget.minutes=5, stop.at=12]
  Knapsack:
    config: [env=jumanji:Knapsack-v1, budget.minutes=5, stop.at=18]
  Pumped tank:  # the target is 95% of pumped.best_return()
    config: [env=python:suites.pumped.PumpedTank]
    target: 35.2
