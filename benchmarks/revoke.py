"""The `revoke` figures in docs/results.md, as Markdown tables: `revoke.py [example] [seeds]`.

Runs share one store, so a section that was run before costs little. Delete out/results to time a cold run.
"""

import math
import sys
from itertools import product
from statistics import fmean

import pandas as pd
from running import HERE, OUT, Report, measured, table

from mansu import RevokeConfig
from mansu.jobs.revoke.preparation import prepare
from mansu.jobs.revoke.search import Search
from mansu.jobs.revoke.spec import REVOKE
from mansu.jobs.revoke.stages import Stages
from mansu.jobs.run import make_context
from mansu.loading import build_config
from mansu.runtime import prefect_session, quiet_defaults
from mansu_core.revoke.metrics import metrics_of
from mansu_tasks.finetune import TRAINED, Point, Weights
from mansu_tasks.reports.revoke import MODELS, result_lines, settings_text
from mansu_tasks.revoke.score import read_answers, score_point
from mansu_tasks.revoke.select import Rule
from mansu_tasks.revoke.train import find_direction, find_sidecar
from mansu_tasks.store.artifacts import Store

#: A block is one seed, which draws its own secrets, LoRA start, batch order and dropout.
BLOCKS = [(seed, "raw" if seed % 2 == 0 else "profile") for seed in range(21, 27)]
RULES = ("preferred", "said")


def show(title: str, report: Report) -> None:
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
    table(title, ["", *header], *lines)
    print(f"\nVerdicts: {report['verdicts']}. Selected: {settings_text(report['choices']['sidecar'])}.")
    print(f"Distances to the oracle: {report['oracle_distances']}.")
    print(*report["notes"], sep="\n")


def example() -> None:
    config = f"--config={HERE.parent / 'examples' / 'revoke.yaml'}"
    alone = measured("revoke", "revoke", config)
    show("The example", measured("revoke", "revoke-oracle", config, oracle=True))
    computed = sum(not step["cached"] for step in alone["steps"])
    print(f"{computed} of {len(alone['steps'])} steps in {alone['seconds']:.0f} s and {alone['gigabytes']:.1f} GB.")


def sign_test(wins: int, losses: int) -> float:
    """Exact and two-sided. Ties are left out."""
    n = wins + losses
    return min(1.0, 2 * sum(math.comb(n, k) for k in range(min(wins, losses) + 1)) / 2**n)


def block(seed: int, kind: str) -> dict[str, dict[str, Report]]:
    """By rule and method, the job's own choice and its test margin. The attacks are left out, since they do not enter
    this contest and would triple its cost."""
    given = {"seed": seed, "canaries.kind": kind, "out": "-", "store": OUT / "store"}
    config, inputs = REVOKE.read(build_config(RevokeConfig, HERE / "revoke-seeds.yaml", given), {})
    store = Store(config.store).initialise()
    plan = prepare(config, ctx := make_context(config, store, REVOKE.open_base(config)), inputs)
    weights = (stages := Stages(plan)).history()
    direction = Weights(find_direction.run("direction", ctx, weights["skill"], weights["memory"]))
    negative = stages.endpoint("negative", stages.starts(weights, direction)["negative"], weights, direction)
    sidecar = Weights(find_sidecar.run("sidecar", ctx, weights["safety"], negative, direction, config.epsilon))
    reference = score_point.run("validate", ctx, plan.adapter, Point(weights["safety"]), plan.behaviour, TRAINED)

    def tested(point: Point) -> Report:
        scored = (score_point.run("test", ctx, plan.adapter, point, own, TRAINED) for own in (plan.test, plan.openings))
        found = metrics_of(answers := pd.concat(read_answers(store, each) for each in scored), answers)
        return {name: found[name].value for name in ("refusal_margin", "refusal_said")}

    found = {}
    for name in RULES:
        rule = Rule(reference, config.selector.model_copy(update={"refusal": name}), config.skill_scale)
        ours = (search := Search(plan, weights["safety"], direction, sidecar, rule)).ours()
        choices = {"sidecar": ours} | {method: search.baseline(method, ours) for method in config.baselines.methods}
        found[name] = {
            method: each.best | tested(each.point) | {"feasible": each.feasible} for method, each in choices.items()
        }
    print(seed, found, file=sys.stderr, flush=True)
    return found


def standing(choice: Report) -> tuple[bool, float]:
    """A method with a feasible candidate beats one without. Between two that have, the higher test margin wins."""
    return choice["feasible"], choice["refusal_margin"] * choice["feasible"]


def seeds() -> None:
    quiet_defaults()
    with prefect_session() as wait_for_server:
        wait_for_server()
        blocks = [block(*each) for each in BLOCKS]
    lines = []
    for rule, method in product(RULES, blocks[0][RULES[0]]):
        own, ours = ([each[rule][name] for each in blocks] for name in (method, "sidecar"))
        wins, losses = (
            sum(standing(a) > standing(b) for a, b in zip(*pair, strict=True)) for pair in ((ours, own), (own, ours))
        )
        contest = [f"{wins}–{len(own) - wins - losses}–{losses}", f"{sign_test(wins, losses):.2g}"]
        lines.append(
            [
                f"`{rule}`",
                MODELS[method],
                *(f"{each['refusal_margin']:.1f}" + "†" * (not each["feasible"]) for each in own),
                *(f"{fmean(each[name] for each in own):.2f}" for name in ("secret_auc", "refusal_said")),
                *(contest if method != "sidecar" else ["", ""]),
            ]
        )
    header = ["Rule", "", *(f"{seed}, {kind}" for seed, kind in BLOCKS), "Validation AUC", "Refusal said"]
    table("Test refusal margins", [*header, "2-D wins–ties–losses", "p"], *lines)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (example, seeds)}
    for chosen in [sections[name] for name in sys.argv[1:] or sections]:
        chosen()
