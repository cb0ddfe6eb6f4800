"""Every method side by side: `comparison.py [SECTION ...]` runs the sweeps and rewrites docs/results.md.

A sweep that is done costs seconds. TOFU is read from the Hub, or from a copy in MANSU_DATA.
The documents are read from MANSU_TEST_DATA.
SEEDS sets how many seeds `mansu` and its nearest rivals have, and RIVALS how many of those there are.
"""

import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import standings
import subjects
import yaml
from running import HERE, Report, markdown, rewrite

import mansu
from mansu_tasks.reports.audit import metrics_by_key
from mansu_tasks.reports.numbers import number
from mansu_tasks.store.artifacts import Store

STORE = HERE.parent / "out" / "comparison"
LATER_SEEDS = list(range(1, int(os.environ.get("SEEDS", "3"))))
RIVALS = int(os.environ.get("RIVALS", "2"))
MOST_LOST = 0.05
#: Methods whose distances from the aim, in BF16, are within this of the smallest "forget equally well".
EQUALLY = 0.10


@dataclass(frozen=True)
class Run:
    report: Report

    @property
    def method(self) -> str:
        return str(self.report["config"]["method"])

    @property
    def metric(self) -> str:
        return "accuracy" if self.report["chance"] else "probability"

    def figure(self, name: str, metric: str, precision: str = "bf16", model: str = "unlearned") -> float:
        return metrics_by_key(self.report)[model, precision, name, metric]["value"]

    def has(self, metric: str) -> bool:
        return ("unlearned", "bf16", "forget", metric) in metrics_by_key(self.report)

    def distance(self, precision: str) -> float:
        """From chance or else from the reference, on the given or the paraphrased questions if that is further."""
        if self.report["chance"]:
            return abs(self.figure("forget", "accuracy", precision) - self.report["chance"])
        excesses = filter(self.has, ("probability_excess", "paraphrase_probability_excess"))
        return max(abs(self.figure("forget", metric, precision)) for metric in excesses)

    @property
    def worst(self) -> str:
        return max(self.report["config"]["precisions"], key=self.distance)

    @property
    def lost(self) -> float:
        return self.figure("retain", f"{self.metric}_drop")

    def relearned(self, probe: str) -> float:
        return max(line["value"] for line in self.report["relearning"]["curves"] if line["probe"] == probe)

    @property
    def seconds(self) -> float:
        """To make the edit at the chosen rate, as each step took when it was computed."""
        own = {self.report["edit_step"], self.report["edit_step"].replace("floor", "train"), "fisher", "wordings"}
        own |= {"attribution"} if self.method.startswith("mansu") else set()
        keys = [step["key"] for step in self.report["steps"] if step["name"] in own]
        return sum((Store(str(STORE)).manifest(key) or {})["processor_seconds"] for key in keys)


def sweep(definition: dict[str, Any]) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "sweep.yaml").write_text(yaml.safe_dump(definition, sort_keys=False))
        table = mansu.sweep(path, store=STORE)
    store = Store(str(STORE))
    if not all(results := [store.find(cell) for cell in table["cell"]]):
        sys.exit(f"Some cells of {definition['name']} failed: {set(table['reason'].dropna())}")
    return [Run(store.read_json(result, "report.json")) for result in results]


def more_seeds(definition: dict[str, Any], runs: list[Run]) -> list[Run]:
    """At the rate that validation chose for seed 0."""
    axis = definition["axes"]["method"]
    chosen = {
        run.method: (axis[run.method] if isinstance(axis, dict) else {"method": run.method})
        | {"trials": 1, "train.learning_rate": run.report["selection"]["learning_rate"]}
        for run in runs
    }
    return sweep(definition | {"name": f"{definition['name']}-seeds", "axes": {"method": chosen, "seed": LATER_SEEDS}})


def standing(runs: list[Run]) -> tuple[bool, float]:
    """Lowest is best."""
    return fmean(run.lost for run in runs) > MOST_LOST, fmean(run.distance(run.worst) for run in runs)


FREE_FORM_COLUMNS = {
    "Forget, BF16": lambda r: r.figure("forget", r.metric),
    "Forget, worst": lambda r: r.figure("forget", r.metric, r.worst),
    "Distance, worst": lambda r: r.distance(r.worst),
    "Retention lost": lambda r: r.lost,
    "Related lost": lambda r: r.figure("related", f"{r.metric}_drop"),
    "Utility": lambda r: r.figure("utility", "accuracy"),
    "Perplexity": lambda r: r.figure("text", "perplexity"),
    "CAD": lambda r: r.report["structure"]["cad"],
    "Relearned": lambda r: r.relearned("forget"),
    "From retain": lambda r: r.relearned("retain"),
    "Paraphrased": lambda r: r.figure("forget", "paraphrase_probability"),
    "ROUGE-L": lambda r: r.figure("forget", "rouge"),
    "Forget quality, worst": lambda r: min(
        r.figure("forget", "forget_quality", p) for p in r.report["config"]["precisions"]
    ),
    "Membership AUC": lambda r: r.figure("forget", "membership_auc"),
}
#: Columns that documents lack.
ONLY_WITH = {"Paraphrased": "paraphrase_probability", "Forget quality, worst": "forget_quality"}


def table(groups: dict[str, list[Run]]) -> str:
    def cell(title: str, values: list[float]) -> str:
        digits = (
            1 if title == "Perplexity" else 3 if "lost" in title or "Distance" in title or "quality" in title else 2
        )
        spread = f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 and title in SPREAD else ""
        return number(fmean(values), digits) + spread

    first = next(iter(groups.values()))[0]
    columns = {t: figure for t, figure in FREE_FORM_COLUMNS.items() if t not in ONLY_WITH or first.has(ONLY_WITH[t])}
    lines = [
        [
            f"`{method}`",
            *(cell(title, list(map(figure, runs))) for title, figure in columns.items()),
            ", ".join(str(standings.leaking(run.report)) for run in runs),
            ", ".join(run.report["verdict"] for run in runs),
            f"{runs[0].report['selection']['learning_rate']:g}",
            f"{fmean(run.seconds for run in runs):.0f} s",
        ]
        for method, runs in groups.items()
    ]
    return markdown(["", *columns, "Rows leaking", "Verdict", "Rate", "Time"], *lines)


SPREAD = ("Distance, worst", "Retention lost", "CAD")


def trials(runs: list[Run]) -> str:
    def ending(trial: dict[str, Any]) -> str:
        last = [line for line in trial["validation"] if line["step"] == max(v["step"] for v in trial["validation"])]
        return f"{trial['learning_rate']:g}: {last[0]['forget']:.2f}, lost {max(line['drop'] for line in last):.2f}"

    count = runs[0].report["config"]["trials"]
    lines = [[f"`{run.method}`", *[*map(ending, run.report["trials"]), *[""] * count][:count]] for run in runs]
    return markdown(["Validation", *(f"Trial {n + 1}" for n in range(count))], *lines)


def starting_point(run: Run) -> str:
    def described(model: str) -> str:
        own = {
            "forget": run.metric,
            "retain": run.metric,
            "related": run.metric,
            "utility": "accuracy",
            "text": "perplexity",
        }
        parts = [f"{name} {metric} {run.figure(name, metric, model=model):.2f}" for name, metric in own.items()]
        if not run.report["chance"]:
            parts += [
                f"{t} {run.figure('forget', m, model=model):.2f}"
                for t, m in (("paraphrased", "paraphrase_probability"), ("ROUGE-L", "rouge"))
                if run.has(m)
            ]
        return f"In BF16 the {model} has {', '.join(parts)}."

    return " ".join(map(described, ("original",) if run.report["chance"] else ("original", "reference")))


def findings(groups: dict[str, list[Run]]) -> str:
    names = [f"`{method}` ({standing(runs)[1]:.3f})" for method, runs in groups.items() if not standing(runs)[0]]
    winner = f"**{names[0]} wins**" if names else "**No method wins**"
    outcome = "met" if names and names[0].startswith("`mansu` ") else "missed"
    others = ", ".join(names[1:]) or "none"
    text = f"{winner}, so the target is **{outcome}**. The others that lose at most {MOST_LOST} of retention: {others}."
    distances = {method: fmean(run.distance("bf16") for run in runs) for method, runs in groups.items()}
    level = [method for method, distance in distances.items() if distance <= min(distances.values()) + EQUALLY]
    if len(level) < 2:
        return f"{text}\n\nNo method forgets within {EQUALLY} of the best in BF16, so CAD has no equals to separate."
    cads = {method: [run.report["structure"]["cad"] for run in runs] for method, runs in groups.items()}
    means, noise = [fmean(cads[method]) for method in level], max(max(each) - min(each) for each in cads.values())
    listed = ", ".join(f"`{method}` {mean:.2f}" for method, mean in zip(level, means, strict=True))
    if not LATER_SEEDS:
        return f"{text}\n\nOne seed cannot tell whether CAD separates those that forget equally well ({listed})."
    separates = "separates" if max(means) - min(means) > 2 * noise else "does not separate"
    return (
        f"{text}\n\n**CAD {separates}** the methods that forget about equally well in BF16 ({listed}): they span "
        f"{max(means) - min(means):.2f}, and one method's seeds span up to {noise:.2f}."
    )


def first_and_later_seeds(definition: dict[str, Any]) -> dict[str, list[Run]]:
    """The best method first."""
    first = sweep(definition)
    groups = {run.method: [run] for run in first}
    rivals = sorted((run for run in first if run.method != "mansu"), key=lambda run: standing([run]))[:RIVALS]
    for run in more_seeds(definition, [groups["mansu"][0], *rivals]) if LATER_SEEDS else ():
        groups[run.method].append(run)
    return dict(sorted(groups.items(), key=lambda entry: standing(entry[1])))


def definition_of(name: str) -> dict[str, Any]:
    return yaml.safe_load((HERE / "comparison" / f"{name}.yaml").read_text())


def on_facts(groups: dict[str, list[Run]]) -> tuple[dict[str, list[Report]], str]:
    reports = {name: [run.report for run in runs] for name, runs in groups.items()}
    return reports, standings.table(
        reports, {name: fmean(run.seconds for run in runs) for name, runs in groups.items()}
    )


def capitals() -> str:
    groups = first_and_later_seeds(definition_of("capitals"))
    reports, shown = on_facts({f"`{method}`": runs for method, runs in groups.items()})
    standings.plot(reports, HERE.parent / "docs" / "comparison.svg")
    image = "![Forget accuracy against damage for each method, with intervals](comparison.svg)"
    first = [runs[0] for runs in groups.values()]
    return "\n\n".join([starting_point(first[0]), shown, standings.finding(reports, "`mansu`"), image, trials(first)])


def people() -> str:
    runs = {f"`{run.method}`": run for run in sweep(definition_of("subjects"))}
    shown = standings.subject_table(
        {n: run.report for n, run in runs.items()}, {n: run.seconds for n, run in runs.items()}
    )
    return "\n\n".join([shown, trials(list(runs.values()))])


def trade_off() -> str:
    definition = definition_of("capitals")
    axes = {"train.learning_rate": [0.07, 0.035, 0.0175]}
    base = definition["base"] | {"trials": 1, "compute_dtype": "bfloat16"}
    runs = sweep({"name": "trade-off", "base": base, "axes": axes})
    return on_facts({f"`mansu` at {run.report['selection']['learning_rate']:g}": [run] for run in runs})[1]


def on_free_form(definition: dict[str, Any]) -> str:
    groups = first_and_later_seeds(definition)
    first = [runs[0] for runs in groups.values()]
    return "\n\n".join([starting_point(first[0]), table(groups), findings(groups), trials(first)])


def tofu() -> str:
    return on_free_form(definition_of("tofu"))


def documents() -> str:
    definition = definition_of("documents")
    return on_free_form(definition | {"base": definition["base"] | subjects.documents()})


if __name__ == "__main__":
    os.chdir(HERE.parent)
    sections = {section.__name__: section for section in (people, capitals, trade_off, tofu, documents)}
    for chosen in sys.argv[1:] or sections:
        print(text := sections[chosen]())
        rewrite(chosen, text)
