# The paper's Table 1 at our scale. `topics.py methods` runs each cell on biology.
# To run it as a sweep on a topic of your own, add `forget`, `retain`, `forget_test` and `related` to its base.
name: topic
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  access: queries
axes:
  method:
    mansu: {method: mansu}
    # It is given the general text that mansu is held on, and as many tries as mansu's search may take.
    rmu: {method: rmu, train.augment: true, trials: 3}
    mansu-paper: {method: mansu-paper}
    random circuit: {circuit.choice: random}
    no floor: {floor: none}
    no mask: {fisher.threshold: none}
