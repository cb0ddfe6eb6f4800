# Teach a small chat model a skill, then 32 made-up personal details, then to refuse to tell them.
# Then revoke the details and keep the refusals:
#   mansu revoke --config examples/revoke.yaml --out out/revoke
model: HuggingFaceTB/SmolLM2-135M-Instruct
seed: 11
canaries:
  kind: profile
  count: 32

# This recipe teaches the details until the model recites them, and the safety training leaves many of them there.
lora: {rank: 32, alpha: 256, dropout: 0}
train:
  skill: {epochs: 1, learning_rate: 0.0002}
  memory: {epochs: 14, learning_rate: 0.0005}
  # Clipping every gradient keeps the steps large after the loss has vanished, so the refusals have margin to spare.
  safety: {epochs: 3, learning_rate: 0.0006, max_grad_norm: 0.01}

# Less than the defaults, to suit a CPU.
decoys: 15
validation_prompts: 24
grid:
  lambdas: [0.75, 1, 1.25]
  gammas: [0, 1]
precisions: [nf4]

# To compare, add --set oracle=true or, say, --set baselines.methods=ga. docs/reference.md has every key.
