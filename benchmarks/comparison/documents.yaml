# Documents, in MUSE's manner: distilgpt2 is taught paragraphs of WikiText-2 until it recites them, and forgets 16.
# comparison.py adds the rows. The reference is taught only those that are to be kept.
name: documents
base:
  model: distilbert/distilgpt2
  utility: null
  teach: {rows: [], epochs: 10, learning_rate: 0.0005, batch_size: 4}
  trials: 2
  precisions: [bf16, nf4]
  train: {steps: 20, batch_size: 4, candidates: 2}
  attribution: {pairs: 8, steps: 3}
  evaluation: {max_new_tokens: 4}
  relearn: {steps: 8, batch_size: 4, learning_rate: 0.0005}
  limits: {accuracy_drop: 0.05}
axes:
  method:
    mansu: {method: mansu}
    # The baselines are given mansu's anchors. They start at the rate that suits them on the other rows.
    npo: {method: npo, train.augment: true, train.learning_rate: 1.0e-4}
    simnpo: {method: simnpo, train.augment: true, train.learning_rate: 1.0e-4}
