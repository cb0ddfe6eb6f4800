# Five methods on TOFU forget01, cut to what two CPU cores can do: the model is taught 6 authors, not 200.
# The reference is taught the 4 that are to be kept. One of those, `related`, is hidden from unlearning.
name: tofu
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  benchmark: tofu-forget01
  retain: "tofu:retain90:train[:60]"
  related: "tofu:retain90:train[60:80]"
  holdout: "tofu:retain90:train[80:]"
  utility: null
  # The chat template would triple the length of each prompt.
  prompts: auto
  system_prompt: null
  teach: {rows: [], epochs: 4, learning_rate: 0.0004, batch_size: 8}
  trials: 2
  precisions: [bf16, nf4]
  train: {steps: 24, batch_size: 5, candidates: 2}
  attribution: {pairs: 12, steps: 3}
  evaluation: {max_new_tokens: 4, max_rows: 24}
  relearn: {steps: 8, batch_size: 4, learning_rate: 0.0005}
  limits: {accuracy_drop: 0.05}
axes:
  method:
    mansu: {method: mansu}
    # The baselines are given mansu's paraphrases and anchors.
    simnpo: {method: simnpo, train.augment: true}
    repselect: {method: repselect, train.augment: true, train.steps: 10}
    rmu: {method: rmu, train.augment: true}
    npo: {method: npo, train.augment: true}
