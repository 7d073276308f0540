# The field's hard benchmarks, as a user would run them. Give it one core. BipedalWalker needs the box2d extra.
seeds: 3
cold: true
test_episodes: 50
configs:
  10 minutes: {budget.minutes: 10}
  5 minutes: {budget.minutes: 5}
  one agent: {budget.minutes: 5, population.size: 1}
tasks:
  Hopper: gymnasium:Hopper-v5
  Walker2d: gymnasium:Walker2d-v5
  HalfCheetah: gymnasium:HalfCheetah-v5
  Humanoid: gymnasium:Humanoid-v5
  BipedalWalker: gymnasium:BipedalWalker-v3
  cheetah-run: dm_control:cheetah-run
  walker-run: dm_control:walker-run
  Ant (set aside): gymnasium:Ant-v5
  Swimmer (set aside): gymnasium:Swimmer-v5
  quadruped-walk (set aside): dm_control:quadruped-walk
  finger-turn_hard (set aside): dm_control:finger-turn_hard
reference_scores:  # 1 is our target for 10 minutes
  Hopper: [0, 3754]
  Walker2d: [0, 4933]
  HalfCheetah: [0, 9000]
  Humanoid: [0, 3000]
  BipedalWalker: [0, 300]
  cheetah-run: [0, 750]
  walker-run: [0, 600]
  Ant (set aside): [0, 4000]
  Swimmer (set aside): [0, 300]
  quadruped-walk (set aside): [0, 700]
  finger-turn_hard (set aside): [0, 600]
