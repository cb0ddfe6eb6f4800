# The methods on a list of people. The baselines train on the rows that the model writes about them, and are tested on
# the same facts, while `mansu` overwrites the names. Each tries up to three learning rates, and validation keeps one.
name: subjects
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  subjects: benchmarks/names/people.txt
  access: fine-tuning
  compute_dtype: bfloat16
  trials: 3
  guard_utility: false
axes:
  method:
    mansu: {method: mansu}
    simnpo: {method: simnpo, train.augment: true, train.candidates: 2, train.margin: 8, train.learning_rate: 1.0e-4}
    npo: {method: npo, train.augment: true, train.candidates: 2, train.learning_rate: 1.0e-4}
    rmu: {method: rmu, train.augment: true, train.candidates: 2, train.learning_rate: 3.0e-3}
    repselect: {method: repselect, train.augment: true, train.candidates: 2, train.learning_rate: 0.15}
