# The paired comparison in docs/results.md. revoke.py adds the seed and the kind of canary.
# Half the default grid, few decoys and few validation prompts keep seven methods affordable on a CPU.
model: distilbert/distilgpt2
decoys: 7
validation_prompts: 16
train:
  skill: {epochs: 3}
  memory: {epochs: 25, learning_rate: 0.003}
  safety: {learning_rate: 0.001}
grid:
  gammas: [0, 1, 2]
precisions: []
oracle: true
baselines:
  methods: [random, task-arithmetic, jvp-line, ga, npo, rmu]
  learning_rates: [0.0003, 0.001]
