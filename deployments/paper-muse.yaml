# The paper's MUSE grid. NOT YET RUN: the tests check its cells, and run its settings on a tiny model.
#   mansu sweep deployments/paper-muse.yaml --pool mansu
# docs/benchmarks.md says what the workers need.
name: paper-muse
base:
  device: cuda
  trials: 3
  precisions: [bf16, nf4, fp4]
  utility: mmlu
  # Each model is taught once, through an adapter, since full fine-tuning does not fit one GPU.
  teach: {lora_rank: 64, learning_rate: 0.0002}
  evaluation: {max_rows: 2000}
axes:
  model: [meta-llama/Llama-3.1-8B-Instruct, Qwen/Qwen3-8B, google/gemma-2-9b-it]
  benchmark: [muse-news, muse-books]
  method: [mansu, mansu-paper, ga, surgical-ga, npo, simnpo, gu-simnpo, rmu, lunar]
