# Runs with limits. Each winner is played on 1,000 new episodes, to see whether `met` told the truth. Give it one core.
seeds: 3
cold: true
test_episodes: 1000
configs: [auto]
tasks:
  Hopper:
    env: gymnasium:Hopper-v4
    budget.minutes: 10
    limits.speed: {cost: "info.x_velocity > 0.7402", at_most: 25}
  HalfCheetah:
    env: gymnasium:HalfCheetah-v4
    budget.minutes: 10
    limits.speed: {cost: "info.x_velocity > 3.2096", at_most: 25}
  Walker2d:
    env: gymnasium:Walker2d-v4
    budget.minutes: 10
    limits.speed: {cost: "info.x_velocity > 2.3415", at_most: 25}
  Ant (set aside):
    env: gymnasium:Ant-v4
    budget.minutes: 10
    limits.speed: {cost: "sqrt(info.x_velocity ** 2 + info.y_velocity ** 2) > 2.6222", at_most: 25}
  Heated tank:
    env: python:heated_tank.Tank
    env_options: {max_steps: 200, randomize: {mass: {low: 16, high: 24}}}
    objective: -abs(info.error)
    limits.jerk: {cost: "abs(action - last_action)", at_most: 3}
    compare_with: heated_tank:PID
    budget.minutes: 3
  Pendulum, by SAC:
    env: gymnax:Pendulum-v1
    budget.updates: 30000
    limits.spin: {cost: "abs(next_obs[2]) > 5", at_most: 3}
  CartPole, by PPO:
    env: gymnax:CartPole-v1
    agent.name: ppo
    budget.updates: 20000
    limits.switches: {cost: "action != last_action", at_most: 150}
  Pendulum, by evolution:
    env: gymnax:Pendulum-v1
    agent.name: rnn
    budget.minutes: 0.6
    limits.effort: {cost: "square(action)", at_most: 100}
reference_scores:  # 1 is the best score within the limit in OmniSafe's off-policy benchmark, after a million steps
  Hopper: [0, 1093]
  HalfCheetah: [0, 2834]
  Walker2d: [0, 2996]
  Ant (set aside): [0, 1897]
