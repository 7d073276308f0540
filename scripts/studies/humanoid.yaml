# The hard benchmarks' two five-minute runs of Humanoid, on more seeds than its three. Give it one core.
seeds: [4, 5, 6, 7, 8, 9, 10]
cold: true
test_episodes: 50
configs:
  5 minutes: {budget.minutes: 5}
  one agent: {budget.minutes: 5, population.size: 1}
tasks:
  Humanoid: gymnasium:Humanoid-v5
