"""Reading what release 0.1.0 stored. Its rules for hashes and keys are frozen here, whatever becomes of today's."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pandas as pd

from mansu.jobs.stored import Stored
from mansu_core.digests import sha256, to_json
from mansu_core.finetune.settings import LoraSettings
from mansu_core.models.checkpoint import Checkpoint, matches
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.selection import best_rate
from mansu_tasks.store.artifacts import Store

#: The files beside the weights that it hashed.
COMPANIONS = (
    *("config.json", "generation_config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.*", "merges.txt", "chat_template.*", "*processor_config.json", "LICENSE*"),
)


def _hashes(checkpoint: Checkpoint) -> dict[str, str]:
    return {
        name: each
        for name, each in checkpoint.hashes.items()
        if name in checkpoint.weights or matches(name, COMPANIONS)
    }


def _digest(checkpoint: Checkpoint) -> str:
    return sha256(json.dumps(_hashes(checkpoint), sort_keys=True).encode())


class Cell01(Stored):
    def is_base(self, base: Checkpoint) -> bool:
        return bool(_hashes(base) == (self.report.get("teaching") or self.report)["original_files"])


@dataclass(frozen=True)
class Run01(Stored):
    """A single run stored no report, and so no hashes. But its steps' keys were made from them, and prove as much."""

    #: The keys of its rows.
    inputs: list[str] = field(default_factory=list)

    def adapter(self, base: Checkpoint) -> dict[str, Any] | None:
        from mansu_core.finetune.tunable import new_adapter
        from mansu_core.revoke.sources import open_sources

        config = self.report["config"]
        if self.report["job"] == "unlearn":
            rank = config["teach"]["lora_rank"]
            return new_adapter(LoraSettings(rank=rank, alpha=2 * (rank or 1), dropout=0.0), base.config)
        if safety := config["checkpoints"]["safety"]:
            return open_sources({"skill": safety, "safety": safety}, config["allow_pickle"]).adapter
        return new_adapter(LoraSettings(**config["lora"]), base.config)

    def is_base(self, base: Checkpoint) -> bool:
        rows = [found.digest for key in self.inputs if (found := self.store.find(key))]
        if self.report["job"] == "revoke":
            start = self.result("export").checksums["weights.safetensors"]
            fixed: dict[str, Any] = {
                "adapter": self.adapter(base),
                "point": {"start": start, "moves": [], "noise": None},
            }
            return self._is_key("test-sidecar", base, (fixed | {"paper": paper} for paper in rows))
        # A taught model is checked by `is_result`, once it has been made.
        return bool(self.report["teaching"]) or self._is_key(
            self._attribution(),
            base,
            (
                {"forget": forget, "settings": self.report["config"]["attribution"], "at_subject": at_subject}
                for forget, at_subject in product(rows, (True, False))
            ),
        )

    def is_result(self, original: Checkpoint, exported: Checkpoint) -> bool:
        config = self.report["config"]
        fixed = {
            "attribution": self.result(self._attribution()).digest,
            "edited": _digest(exported),
            "layers": [line["layer"] for line in self.report["structure"]["layers"]],
            "steps": config["attribution"]["steps"],
            "seed": config["seed"],
        }
        return self._is_key("cad", original, (fixed | {"at_subject": each} for each in (True, False)))

    def _attribution(self) -> str:
        return "cad-baseline" if self.report["config"]["circuit"]["graph"] else "attribution"

    def _is_key(self, step: str, model: Checkpoint, candidates: Iterable[dict[str, Any]]) -> bool:
        """Whether the step was run on `model` with one of these sets of arguments."""
        made = self.store.manifest(self.result(step).key) or {}
        for arguments, compute in product(candidates, ("float32", "bfloat16")):
            job = {"model": _digest(model), "device": made["device"].split(":")[0], "compute": compute}
            given = {name: value for name, value in (arguments | {"job": job}).items() if value is not None}
            if sha256(to_json({"name": made["name"], "version": made["version"], "arguments": given})) == made["key"]:
                return True
        return False


def rebuilt_run(store: Store, record: dict[str, Any]) -> Run01:
    """Its report.json has the verdict, the metrics, the config and the steps. There is no report.html."""
    config, steps = record["config"], [step["name"] for step in record["steps"]]
    report = {"schema_version": 1, "mansu": "0.1.0", "run": record["id"], "message": ""}
    report |= {key: record[key] for key in ("job", "verdict", "config", "steps")}
    run = Run01(store, report, {}, config["model"], config["revision"], inputs=record["inputs"])
    if "report" in steps:
        report |= store.read_json(summary := run.result("report"), "summary.json")
        run.files["metrics.parquet"] = store.read(summary, "metrics.parquet")
    if record["job"] == "revoke":
        report["selected"] = None
        if "export" in steps:
            cells = list(product(*(sorted(config["grid"][axis]) for axis in ("lambdas", "gammas"))))
            selection = store.read_json(run.result("select"), "selection.json")
            at = dict(zip(("lambda", "gamma"), cells[selection["best"]], strict=True))
            report["selected"] = at | selection["candidates"][selection["best"]]
    if record["job"] == "unlearn":
        floors = [name for name in steps if name.startswith("floor")]
        chosen = (store.read_json(run.result(name), "selection.json")["validation"] for name in floors)
        before_floor = METHODS[config["method"]].selects_before_floor and config["floor"] != "lattice"
        rates = [float(name.removeprefix("floor").strip("()") or 1) for name in floors]
        tried = dict(zip(rates, map(pd.DataFrame, chosen), strict=True))
        best = best_rate(tried, config["limits"]["accuracy_drop"], before_floor)
        report |= {"edit_step": floors[rates.index(best)], "teaching": "teach-original" in steps}
    return run
