# The steps that Hopper takes to a score of 2,000, with and without a policy that was learned from a middling dataset.
# `scripts/make_datasets.py hopper-middling` records that dataset, and trains the policy.
seeds: 5
shared: {budget.env_steps: 500000, stop.at: 2000}
configs:
  from nothing: {}
  from the dataset: {start_from: data/own/hopper-middling-run}
tasks:
  Hopper: gymnasium:Hopper-v5
