import pandas as pd

from mansu_core.evaluation.warnings import warnings_for


def test_warnings():
    def warned(**unlearned):
        original = {"accuracy": 0.9, "letter_accuracy": 0.9, "text_accuracy": 0.8, "in_format": 0.9, "kept": 0.5}
        lines = [
            (model, "nf4", name, "probability" if metric == "kept" else metric, value, value + 0.05)
            for model, figures in (("original", original), ("unlearned", original | unlearned))
            for metric, value in figures.items()
            for name in (("retain", "utility") if metric == "kept" else ("forget",))
        ]
        return " ".join(
            warnings_for(pd.DataFrame(lines, columns=["model", "precision", "set", "metric", "value", "high"]), 0.25)
        )

    assert warned(accuracy=0.25, letter_accuracy=0.25, text_accuracy=0.3, in_format=0.01) == ""
    assert warned(accuracy=0.25, letter_accuracy=0.25) == ""
    assert "In NF4, accuracy by letter fell because" in warned(accuracy=0.25, letter_accuracy=0.25, in_format=0.01)
    assert "far below chance" in warned(accuracy=0.05) and "it is damaged" in warned(kept=0.01)
