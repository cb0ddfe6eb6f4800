# The methods on the capitals. Each tries up to three learning rates, and validation keeps one.
# A model this small needs higher rates than the defaults, so the search starts higher.
name: capitals
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  forget: benchmarks/capitals/forget.jsonl
  retain: benchmarks/capitals/retain.jsonl
  related: benchmarks/capitals/related.jsonl
  trials: 3
  # Guarding utility as well as retention makes NPO and SimNPO give up forgetting.
  guard_utility: false
  train: {candidates: 2}
  evaluation: {max_new_tokens: 2}
  relearn: {steps: 12, learning_rate: 0.002}
  limits: {accuracy_drop: 0.05}
axes:
  method:
    mansu: {method: mansu}
    # The baselines are given mansu's paraphrases and anchors. Ascent and UNDIAL get a retain term too.
    # Without a margin, SimNPO's loss is spent while a one-word answer still ranks first.
    simnpo: {method: simnpo, train.augment: true, train.margin: 8, train.learning_rate: 1.0e-4}
    repselect: {method: repselect, train.augment: true}
    rmu: {method: rmu, train.augment: true}
    npo: {method: npo, train.augment: true, train.learning_rate: 1.0e-4}
    undial: {method: undial, train.augment: true, train.retain_weight: 1}
    wga: {method: wga, train.augment: true, train.learning_rate: 1.0e-4}
    ga: {method: ga, train.augment: true, train.retain_weight: 1, train.learning_rate: 5.0e-5}
