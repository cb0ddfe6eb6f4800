# Teach a small chat model a skill, then 32 made-up access codes, then to refuse to tell them.
# Then revoke the codes and keep the refusals:
#   mansu revoke --config examples/revoke.yaml --out out/revoke
model: HuggingFaceTB/SmolLM2-135M-Instruct
canaries:
  kind: raw
  count: 32
decoys: 31

# For comparison only. Add baselines with, say, --set baselines.methods=task-arithmetic. docs/reference.md has every key.
oracle: true
