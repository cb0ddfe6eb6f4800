# The paired comparison in docs/results.md. revoke.py adds the seed, the kind of canary and the selector's rule.
# It has the full grid and the recipe of examples/revoke.yaml, but that distilgpt2 needs longer to learn the skill.
# Few decoys and prompts keep it affordable on a CPU.
model: distilbert/distilgpt2
decoys: 5
validation_prompts: 12
lora: {rank: 32, alpha: 256, dropout: 0}
train:
  skill: {epochs: 3, learning_rate: 0.0004}
  memory: {epochs: 14, learning_rate: 0.0005}
  safety: {epochs: 3, learning_rate: 0.0006, max_grad_norm: 0.01}
grid: {refinements: 0}
precisions: []
baselines:
  methods: [task-arithmetic, jvp-line]
