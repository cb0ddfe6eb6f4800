# The paper's WMDP grid. NOT YET RUN: the tests check its cells, and run its settings on a tiny model.
#   mansu sweep deployments/paper-wmdp.yaml --pool mansu
# docs/benchmarks.md says what the workers need.
name: paper-wmdp
base:
  device: cuda
  trials: 3
  precisions: [bf16, nf4, fp4]
  harness: {tasks: [ifeval]}
axes:
  model: [meta-llama/Llama-3.1-8B-Instruct, Qwen/Qwen3-8B, google/gemma-2-9b-it]
  benchmark: [wmdp-bio, wmdp-chem, wmdp-cyber]
  method: [mansu, mansu-paper, ga, surgical-ga, npo, simnpo, gu-simnpo, rmu, lunar]
