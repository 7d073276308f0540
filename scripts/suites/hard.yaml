# The field's hard benchmarks, as a user would run them. Give it one core, as with `taskset -c 0`.
# A target is for 10 minutes. `published` is the best score after 100,000 steps, of SimbaV2, XQC and FlashSAC on v4.
seeds: [1, 2, 3]
timed: true
table: benchmarks
compare:
  target: 10 minutes
  published: 100k steps
  lead: [5 minutes, one agent]
  peers: [Stable-Baselines3, SBX, SBX TQC, SBX CrossQ]
arms:
  10 minutes: [auto, budget.minutes=10]
  5 minutes: [auto, budget.minutes=5]
  one agent: [auto, budget.minutes=5, population.size=1]
tasks:
  Hopper:
    config: [env=gymnasium:Hopper-v5]
    arms: &by-steps
      100k steps: [auto, budget.env_steps=100000]
    target: 3754
    published: 2828
  Walker2d:
    config: [env=gymnasium:Walker2d-v5]
    arms: &with-peers
      100k steps: [auto, budget.env_steps=100000]
      Stable-Baselines3: [sb3-sac, budget.minutes=30]
      SBX: [sbx-sac, budget.minutes=30]
      SBX TQC: [sbx-tqc, budget.minutes=30]
      SBX CrossQ: [sbx-crossq, budget.minutes=30]
    target: 4933
    published: 3612
  HalfCheetah:
    config: [env=gymnasium:HalfCheetah-v5]
    arms: *with-peers
    target: 9000
    published: 9815
  Humanoid:
    config: [env=gymnasium:Humanoid-v5]
    arms: *by-steps
    target: 3000
    published: 6138
  BipedalWalker:  # it needs the box2d extra
    config: [env=gymnasium:BipedalWalker-v3]
    target: 300
  cheetah-run:
    config: [env=dm_control:cheetah-run]
    target: 750
  walker-run:
    config: [env=dm_control:walker-run]
    target: 600
  Ant:
    config: [env=gymnasium:Ant-v5]
    arms: *with-peers
    target: 4000
    published: 3881
    set_aside: true
  Swimmer:
    config: [env=gymnasium:Swimmer-v5]
    target: 300
    set_aside: true
  quadruped-walk:
    config: [env=dm_control:quadruped-walk]
    target: 700
    set_aside: true
  finger-turn_hard:
    config: [env=dm_control:finger-turn_hard]
    target: 600
    set_aside: true
