# Reward weights that are searched, against weights that are not. A score is the share of successes, out of 100.
# Every arm makes as many updates. One agent with no weights given has each term scaled to the same spread.
seeds: [1, 2, 3]
table: margins
arms:
  auto: [auto, budget.updates=40000]
  unit spread: [auto, budget.updates=40000, population.size=1]
  objective alone: [auto, budget.updates=40000, population.size=1, reward.terms=null]
  random search: [auto, budget.updates=40000, race.survivors=null, pbt.exploit=none, online.buffer=private]
tasks:
  SwingUp:  # calm misleads
    config:
      - env=python:suites.shaping.SwingUp
      - reward.terms.goal=info.success
      - reward.terms.height=info.height_m
      - reward.terms.calm=-info.spin_deg_s
      - reward.terms.effort=-square(info.torque_nm)
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, height: 1, calm: 1, effort: 1}"]
  Hill:  # onward misleads
    config:
      - env=python:suites.shaping.Hill
      - reward.terms.goal=info.success
      - reward.terms.energy=-info.lacking_kj
      - reward.terms.onward=-info.braking
      - reward.terms.fuel=-info.fuel_ml
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, energy: 1, onward: 1, fuel: 1}"]
  Detour:  # near misleads
    config:
      - env=python:suites.shaping.Detour
      - reward.terms.goal=info.success
      - reward.terms.progress=info.progress_m
      - reward.terms.near=-info.straight_cm
      - reward.terms.bump=-info.bump
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, progress: 1, near: 1, bump: 1}"]
  Lander:  # clearance misleads
    config:
      - env=python:suites.shaping.Lander
      - reward.terms.goal=info.success
      - reward.terms.path=-info.off_path_m_s
      - reward.terms.clearance=info.altitude_ft
      - reward.terms.crash=-info.crash
      - reward.terms.fuel=-info.fuel_g
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, path: 1, clearance: 1, crash: 1, fuel: 1}"]
  Push:  # home misleads
    config:
      - env=python:suites.shaping.Push
      - reward.terms.goal=info.success
      - reward.terms.progress=info.progress_m
      - reward.terms.reach=-info.to_behind_cm
      - reward.terms.home=-info.hand_to_goal_mm
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, progress: 1, reach: 1, home: 1}"]
  Crane:  # hurry misleads
    config:
      - env=python:suites.shaping.Crane
      - reward.terms.goal=info.success
      - reward.terms.near=-info.distance_m
      - reward.terms.sway=-info.sway_deg
      - reward.terms.hurry=info.speed_cm_s
      - reward.terms.power=-info.power_kw
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, near: 1, sway: 1, hurry: 1, power: 1}"]
    set_aside: true
  Errand:  # door misleads
    config:
      - env=python:suites.shaping.Errand
      - reward.terms.goal=info.success
      - reward.terms.progress=info.progress_m
      - reward.terms.key=info.took_key
      - reward.terms.door=-info.to_door_cm
      - reward.terms.effort=-info.effort_j
      - reward.terms.time=-1
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, progress: 1, key: 1, door: 1, effort: 1, time: 1}"]
    set_aside: true
  Kiln:  # power misleads
    config:
      - env=python:suites.shaping.Kiln
      - reward.terms.goal=info.success
      - reward.terms.closer=info.closer_k
      - reward.terms.band=info.in_band
      - reward.terms.power=-info.power_kw
      - reward.terms.crack=-info.crash
    arms:
      weights of 1: [auto, budget.updates=40000, population.size=1, "reward.weights={goal: 1, closer: 1, band: 1, power: 1, crack: 1}"]
    set_aside: true
