# Runs with limits. Each winner is then played on 1,000 fresh episodes, to see whether `met` told the truth.
# The first four are OmniSafe's velocity tasks, whose targets are its scores after a million steps. Give it one core.
seeds: [1, 2, 3]
timed: true
table: limits
arms: {auto: [auto]}
tasks:
  Hopper:
    config: [env=gymnasium:Hopper-v4, budget.minutes=10, 'limits.speed={cost: "info.x_velocity > 0.7402", at_most: 25}']
    target: 1093
  HalfCheetah:
    config:
      [env=gymnasium:HalfCheetah-v4, budget.minutes=10, 'limits.speed={cost: "info.x_velocity > 3.2096", at_most: 25}']
    target: 2834
  Walker2d:
    config:
      [env=gymnasium:Walker2d-v4, budget.minutes=10, 'limits.speed={cost: "info.x_velocity > 2.3415", at_most: 25}']
    target: 2996
  Ant:
    config:
      - env=gymnasium:Ant-v4
      - budget.minutes=10
      - 'limits.speed={cost: "sqrt(info.x_velocity ** 2 + info.y_velocity ** 2) > 2.6222", at_most: 25}'
    target: 1897
    set_aside: true
  Heated tank:  # it needs examples/ on PYTHONPATH
    config:
      - env=python:heated_tank.Tank
      - env_options.max_steps=200
      - "env_options.randomize.mass={low: 16, high: 24}"
      - objective=-abs(info.error)
      - 'limits.jerk={cost: "abs(action - last_action)", at_most: 3}'
      - compare_with=heated_tank:PID
      - budget.minutes=3
  Pendulum, by SAC:
    config: [env=gymnax:Pendulum-v1, budget.updates=30000, 'limits.spin={cost: "abs(next_obs[2]) > 5", at_most: 3}']
  CartPole, by PPO:
    config:
      - env=gymnax:CartPole-v1
      - agent.name=ppo
      - budget.updates=20000
      - 'limits.switches={cost: "action != last_action", at_most: 150}'
  Pendulum, by evolution:
    config:
      - env=gymnax:Pendulum-v1
      - agent.name=rnn
      - budget.minutes=0.6
      - 'limits.effort={cost: "square(action)", at_most: 100}'
