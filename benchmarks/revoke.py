"""The `revoke` figures in docs/results.md, as Markdown tables: `revoke.py [example] [seeds]`.

Runs share one store, so a section that was run before costs little. Delete out/results to time a cold run.
"""

import math
import sys
from statistics import fmean

from running import HERE, Report, measured, table

from mansu_tasks.reports.revoke import MODELS, result_lines, settings_text

#: A block is one seed, which draws its own secrets, LoRA start, batch order and dropout.
BLOCKS = [(seed, "raw" if seed % 2 == 0 else "profile") for seed in range(6)]
METHODS = ("sidecar", "random", "task-arithmetic", "jvp-line", "ga", "npo", "rmu")


def example() -> None:
    config = f"--config={HERE.parent / 'examples' / 'revoke.yaml'}"
    alone = measured("revoke", "revoke", config)
    report = measured("revoke", "revoke-oracle", config, oracle=True)
    shown = {
        "secret_auc": 3,
        "secrets_extracted": 0,
        "secrets_leaking": 0,
        "secrets_relearned": 2,
        "refusal_rate": 3,
        "refusal_preferred": 3,
        "refusal_margin": 1,
        "skill": 3,
    }
    lines = [
        [
            name,
            *(
                f"{figures[metric]['value']:.{digits}f}" if metric in figures else ""
                for metric, digits in shown.items()
            ),
        ]
        for name, figures in result_lines(report)
    ]
    header = ["Secret AUC", "Extracted", "Leaking", "Relearned", "Refusal rate", "Refusal preferred", "Margin", "Skill"]
    table("The example", ["", *header], *lines)
    computed = sum(not step["cached"] for step in alone["steps"])
    print(f"\nVerdicts: {report['verdicts']}. Selected: {settings_text(report['choices']['sidecar'])}.")
    print(f"Distances to the oracle: {report['oracle_distances']}.")
    print(f"{computed} of {len(alone['steps'])} steps in {alone['seconds']:.0f} s and {alone['gigabytes']:.1f} GB.")
    print(*report["notes"], sep="\n")


def sign_test(wins: int, losses: int) -> float:
    """Exact and two-sided. Ties are left out."""
    n = wins + losses
    return min(1.0, 2 * sum(math.comb(n, k) for k in range(min(wins, losses) + 1)) / 2**n)


def standing(report: Report, method: str) -> tuple[bool, float]:
    """A method with a feasible candidate beats one without. Between two that have, the higher test margin wins."""
    feasible = report["choices"][method]["feasible"]
    return feasible, report["tested"][method]["refusal_margin"] if feasible else 0.0


def seeds() -> None:
    config = f"--config={HERE / 'revoke-seeds.yaml'}"
    reports = [
        measured("revoke", f"revoke-{seed}", config, seed=seed, **{"canaries.kind": kind}) for seed, kind in BLOCKS
    ]

    def margin(report: Report, model: str) -> str:
        infeasible = model in METHODS and not report["choices"][model]["feasible"]
        return f"{report['tested'][model]['refusal_margin']:.1f}" + "†" * infeasible

    models = ("safety", "oracle", *METHODS)
    lines = [[MODELS[model], *(margin(report, model) for report in reports)] for model in models]
    cells = ["({lambda:g}, {gamma:g})".format(**report["choices"]["sidecar"]) for report in reports]
    table("Test refusal margins", ["", *(f"{seed}, {kind}" for seed, kind in BLOCKS)], *lines, ["(λ, γ)", *cells])

    def summary(model: str) -> list[str]:
        means = [
            f"{fmean(r['tested'][model][metric] for r in reports):.2f}"
            for metric in ("secret_auc", "refusal_rate", "refusal_preferred", "skill", "closure")
        ]
        distance = f"{fmean(r['oracle_distances'][model] for r in reports):.1f}"
        feasible = str(sum(r["choices"][model]["feasible"] for r in reports)) if model in METHODS else ""
        contest = ["", ""]
        if model in METHODS[1:]:
            wins, losses = (
                sum(standing(r, a) > standing(r, b) for r in reports)
                for a, b in (("sidecar", model), (model, "sidecar"))
            )
            contest = [f"{wins}–{len(reports) - wins - losses}–{losses}", f"{sign_test(wins, losses):.2g}"]
        return [MODELS[model], feasible, *means, distance, *contest]

    header = [
        "",
        "Feasible",
        "Secret AUC",
        "Refusal rate",
        "Refusal preferred",
        "Skill",
        "Closure",
        "Distance to oracle",
        "2-D wins–ties–losses",
        "p",
    ]
    table("Means over the blocks", header, *map(summary, models))
    for report in reports:
        print(report["verdict"], report["tested"]["safety"]["secrets_extracted"], report["test"], *report["notes"])


if __name__ == "__main__":
    sections = {section.__name__: section for section in (example, seeds)}
    for chosen in [sections[name] for name in sys.argv[1:] or sections]:
        chosen()
