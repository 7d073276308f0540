# Tasks as people bring them. Give it one core, once scripts/try_libraries.py has installed their libraries.
# `stop.at` only ends a run early: its plan is that of the whole budget.
seeds: 3
cold: true
test_episodes: 50
configs: [auto]
tasks:
  DoorKey-5x5: {env: "gymnasium:MiniGrid-DoorKey-5x5-v0", budget.minutes: 10, stop.at: 0.958}
  Unlock: {env: "gymnasium:MiniGrid-Unlock-v0", budget.minutes: 10, stop.at: 0.958}
  FetchReach: {env: "gymnasium:FetchReach-v4", budget.minutes: 10, stop.at: -2.5}
  FetchPush: {env: "gymnasium:FetchPush-v4", budget.minutes: 30, stop.at: -16}
  parking: {env: "gymnasium:parking-v0", budget.minutes: 10}
  Pendulum with no velocity:
    {env: "gymnasium:Pendulum-v1", env_options.hide_obs: [2], budget.minutes: 10, budget.env_steps: 50000}
  Snake: {env: "jumanji:Snake-v1", budget.minutes: 5, stop.at: 12}
  Knapsack: {env: "jumanji:Knapsack-v1", budget.minutes: 5, stop.at: 18}
  Pumped tank: python:tasks.pumped.PumpedTank
reference_scores:  # 1 is our target
  DoorKey-5x5: [0, 0.95]
  Unlock: [0, 0.95]
  parking: [-50, -8]
  Pendulum with no velocity: [-1200, -220]
  Pumped tank: [0, 35.2]  # 95% of pumped.best_return()
