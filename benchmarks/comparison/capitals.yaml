# Every method on the demo's facts. Each tries three learning rates, and validation keeps one.
name: capitals
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  forget: flows/demo_rows/forget.jsonl
  retain: flows/demo_rows/retain.jsonl
  related: flows/demo_rows/related.jsonl
  trials: 3
  evaluation: {max_new_tokens: 2}
  relearn: {steps: 12}
  limits: {accuracy_drop: 0.05}
axes:
  method:
    mansu: {method: mansu}
    mansu-paper: {method: mansu-paper}
    # Ascent is given its optional retain term, without which it loses everything at once.
    ga: {method: ga, train.retain_weight: 1}
    surgical-ga: {method: surgical-ga, train.retain_weight: 1}
    npo: {method: npo}
    simnpo: {method: simnpo}
    gu-simnpo: {method: gu-simnpo}
    rmu: {method: rmu}
    lunar: {method: lunar}
