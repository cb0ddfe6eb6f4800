# Two subjects, both methods and three seeds. From the repository's root:
#   mansu sweep deployments/nightly.yaml --dry-run
name: nightly
job: unlearn
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
axes:
  data:
    capitals:
      forget: benchmarks/capitals/forget.jsonl
      retain: benchmarks/capitals/retain.jsonl
      related: benchmarks/capitals/related.jsonl
    elements:
      forget: benchmarks/elements/forget.jsonl
      retain: benchmarks/elements/retain.jsonl
      related: benchmarks/elements/related.jsonl
  method: [mansu, mansu-paper]
  seed: [0, 1, 2]
exclude:
  - {method: mansu-paper, seed: [1, 2]}
