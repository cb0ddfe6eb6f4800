# Make a small chat model forget 32 chemical symbols. From the repository's root:
#   mansu unlearn --config examples/unlearn.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
forget: benchmarks/elements/forget.jsonl
retain: benchmarks/elements/retain.jsonl
related: benchmarks/elements/related.jsonl
out: out/elements
store: out/store

# These are the defaults. docs/reference.md has every key.
seed: 0
circuit:
  layers: 10
limits:
  chance_distance: 0.20
  accuracy_drop: 0.08
  relearning: 0.25
