# How well `auto` chooses with no simulator. scripts/judge_logs.py then plays every member in the true one.
# The logs that are set aside were named before any tuning. scripts/make_datasets.py writes the first four.
seeds: 5
shared: {env: null, budget.updates: 24000}
configs: [auto]
tasks:
  reactor:
    data.path: data/own/reactor.csv
    data.columns: {obs: [temp_K, feed (kg/s), pressure_Pa], action: [valve_pct]}
    data.reward: -abs(temp_K - 350)
  dead-time:
    data.path: data/own/dead-time.csv
    data.columns: {obs: [moisture out (%), moisture in (%)], action: [burner (%)]}
    data.reward: -(next(moisture out (%)) - 12) ** 2
  two-taps (set aside):
    data.path: data/own/two-taps.csv
    data.columns: {obs: ["level [m]", temp_degC, draw], action: ["hot [l/s]", "cold [l/s]"]}
    data.reward: -10 * abs(next(level [m]) - 2) - 0.5 * abs(next(temp_degC) - 45)
  quiet:
    data.path: data/own/quiet.csv
    data.columns: {obs: [temp_K, load (t/h)], action: [fuel_pct]}
    data.reward: -abs(next(temp_K) - 900)
  pendulum-random: {data.path: data/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5}
  pendulum-replay (set aside): {data.path: data/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5}
  pendulum-expert: {data.path: data/imitation-pendulum/final.npz}
  cartpole-random: {data.path: data/d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5}
  cartpole-replay (set aside): {data.path: data/d3rlpy-cartpole-replay/cartpole_v1.1.0.h5}
  cartpole-expert: {data.path: data/imitation-cartpole/final.npz}
