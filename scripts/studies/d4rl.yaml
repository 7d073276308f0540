# D4RL's medium locomotion tasks at their published length of 1,000,000 updates. It wants a GPU, and has not been run.
# It needs D4RL's own files under data/. The CORL benchmark published these normalised scores, from D4RL's simulators:
# ReBRAC 64.04, 102.29 and 85.82, and IQL 48.31, 67.53 and 80.91. Here they are scored in Gymnasium's v5 tasks.
seeds: 5
shared: {population.size: 1, pbt.space: null}
configs:
  published: {}
tasks:
  ReBRAC, halfcheetah: {base: rebrac-halfcheetah-medium, data.path: data/halfcheetah_medium-v2.hdf5}
  ReBRAC, hopper: {base: rebrac-hopper-medium, data.path: data/hopper_medium-v2.hdf5}
  ReBRAC, walker2d: {base: rebrac-walker2d-medium, data.path: data/walker2d_medium-v2.hdf5}
  IQL, halfcheetah: {base: iql-locomotion, data.path: data/halfcheetah_medium-v2.hdf5, env: "gymnasium:HalfCheetah-v5"}
  IQL, hopper: {base: iql-locomotion, data.path: data/hopper_medium-v2.hdf5, env: "gymnasium:Hopper-v5"}
  IQL, walker2d: {base: iql-locomotion, data.path: data/walker2d_medium-v2.hdf5, env: "gymnasium:Walker2d-v5"}
reference_scores:
  ReBRAC, halfcheetah: [-280.178953, 12135.0]
  ReBRAC, hopper: [-20.272305, 3234.3]
  ReBRAC, walker2d: [1.629008, 4592.3]
  IQL, halfcheetah: [-280.178953, 12135.0]
  IQL, hopper: [-20.272305, 3234.3]
  IQL, walker2d: [1.629008, 4592.3]
