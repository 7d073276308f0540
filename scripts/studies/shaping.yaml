# Reward weights that are searched, against weights that are not. A score is the share of successes, out of 100.
# One agent with no weights given has each term scaled to the same spread.
seeds: 3
shared: {budget.updates: 40000}
configs:
  auto: {}
  unit spread: {population.size: 1}
  objective alone: {population.size: 1}
  random search: {race.survivors: null, pbt.exploit: none, online.buffer: private}
  weights of 1: {population.size: 1}
tasks:
  SwingUp:
    env: python:tasks.shaping.SwingUp
    reward.terms:
      goal: info.success
      height: info.height_m
      calm: -info.spin_deg_s  # it misleads
      effort: -square(info.torque_nm)
  Hill:
    env: python:tasks.shaping.Hill
    reward.terms:
      goal: info.success
      energy: -info.lacking_kj
      onward: -info.braking  # it misleads
      fuel: -info.fuel_ml
  Detour:
    env: python:tasks.shaping.Detour
    reward.terms:
      goal: info.success
      progress: info.progress_m
      near: -info.straight_cm  # it misleads
      bump: -info.bump
  Lander:
    env: python:tasks.shaping.Lander
    reward.terms:
      goal: info.success
      path: -info.off_path_m_s
      clearance: info.altitude_ft  # it misleads
      crash: -info.crash
      fuel: -info.fuel_g
  Push:
    env: python:tasks.shaping.Push
    reward.terms:
      goal: info.success
      progress: info.progress_m
      reach: -info.to_behind_cm
      home: -info.hand_to_goal_mm  # it misleads
  Crane (set aside):
    env: python:tasks.shaping.Crane
    reward.terms:
      goal: info.success
      near: -info.distance_m
      sway: -info.sway_deg
      hurry: info.speed_cm_s  # it misleads
      power: -info.power_kw
  Errand (set aside):
    env: python:tasks.shaping.Errand
    reward.terms:
      goal: info.success
      progress: info.progress_m
      key: info.took_key
      door: -info.to_door_cm  # it misleads
      effort: -info.effort_j
      time: -1
  Kiln (set aside):
    env: python:tasks.shaping.Kiln
    reward.terms:
      goal: info.success
      closer: info.closer_k
      band: info.in_band
      power: -info.power_kw  # it misleads
      crack: -info.crash
overrides:
  SwingUp:
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, height: 1, calm: 1, effort: 1}}
  Hill:
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, energy: 1, onward: 1, fuel: 1}}
  Detour:
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, progress: 1, near: 1, bump: 1}}
  Lander:
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, path: 1, clearance: 1, crash: 1, fuel: 1}}
  Push:
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, progress: 1, reach: 1, home: 1}}
  Crane (set aside):
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, near: 1, sway: 1, hurry: 1, power: 1}}
  Errand (set aside):
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, progress: 1, key: 1, door: 1, effort: 1, time: 1}}
  Kiln (set aside):
    objective alone: {reward.terms: null}
    weights of 1: {reward.weights: {goal: 1, closer: 1, band: 1, power: 1, crack: 1}}
