"""`fingerprints.py [--record]` runs every step on a tiny model, and compares its output with fingerprints.json.

A step's key holds its version and its inputs. So an output that changed under the same key is a step that changed
while its version did not, and `--record` refuses it. Exits with 1 on a difference, and 5 if nothing can be compared.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

# Every x86-64 CPU then rounds alike, so that the outputs can be compared to the bit. It must precede the imports.
os.environ |= {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_ENABLE_CPU_FEATURES": "X86_V2",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    # A deletion's results are encrypted, and the same key gives the same bytes.
    "MANSU_CHAIN_KEY": "0" * 32,
}

import numpy as np
import pandas as pd
import torch
from customers import NAMES, PEOPLE, write_table
from helpers import (
    QUICK_REVOKE,
    SOUNDS,
    audited,
    quick_settings,
    revoke_files,
    save_data_set,
    save_tiny,
    stories,
    topic_files,
    write_rows,
)
from transformers import AutoModelForCausalLM

from mansu.cli import silence_libraries
from mansu.jobs import JOBS
from mansu.jobs.run import make_context
from mansu.loading import build_config
from mansu_core.digests import sha256
from mansu_core.progress import set_to
from mansu_core.quantization import bnb
from mansu_core.unlearn.methods import METHODS
from mansu_tasks import step
from mansu_tasks.store.artifacts import Store
from mansu_tasks.versions import VERSIONS, libraries

# MKL's square root starts from an approximation that differs between makers of CPUs. NumPy's is exact.
torch.Tensor.sqrt = lambda tensor: torch.as_tensor(np.sqrt(tensor.numpy()))
RECORDED = Path(__file__).resolve().with_name("fingerprints.json")


def arithmetic(folder):
    """A hash of what the libraries compute without mansu. Where it differs, every output would."""
    model, ids = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), torch.arange(2, 90)[None]
    model(ids, labels=ids).loss.backward()
    for fused in (True, False):
        torch.optim.AdamW(model.parameters(), fused=fused).step()
    matrix = model.lm_head.weight.data
    values = [
        *model.parameters(),
        torch.linalg.inv(matrix.T @ matrix),
        matrix.exp(),
        matrix.double() @ matrix.T.double(),
    ]
    values += [
        bnb.functional.dequantize_4bit(*bnb.functional.quantize_4bit(matrix, quant_type=kind))
        for kind in ("nf4", "fp4")
    ]
    wide = matrix.double().numpy()
    table = pd.DataFrame({"value": np.exp(wide @ wide[0])})
    return sha256(b"".join(v.detach().numpy().tobytes() for v in values) + table.to_parquet())


def runs(settings):
    """Each run's name, job, settings and last step. Between them they take every step, method and form of row."""
    every = {
        "precisions": "nf4,fp4,nf4-dq,int8,int4,q4_0",
        "relearn.steps": 2,
        "evaluation.both_scorings": True,
        "access": "weights",
    }
    yield "facts", "unlearn", settings | every, None
    Path("names.txt").write_text("cow\nduck\n")
    whole = {"subjects": "names.txt", "evaluation.replies": 1}
    yield "subjects", "unlearn", settings | whole, None
    yield "elicited", "unlearn", {k: v for k, v in settings.items() if k != "forget"} | whole, "elicit"
    for name in sorted(METHODS.keys() - {"mansu"}):
        yield name, "unlearn", settings | {"method": name, "train.learning_rate": 0.01}, "floor"
    yield "npo-lattice", "unlearn", settings | {"method": "npo", "floor": "lattice", "scoring": "letter"}, "floor"

    yield "topic", "unlearn", settings | topic_files(Path()) | {"retain": None}, None

    sets = {name: stories(6, 100 * n) for n, name in enumerate(("forget", "retain", "holdout"), 1)}
    free_form = {name: write_rows(Path(f"free-{name}.jsonl"), rows) for name, rows in sets.items()}
    yield "free-form", "unlearn", settings | free_form | {"teach": {"epochs": 2, "learning_rate": 0.005}}, None
    texts = {name: [{"text": f"{row['question']} {row['answer']}"} for row in rows] for name, rows in sets.items()}
    questions = dict.fromkeys(("forget_qa", "retain_qa", "forget_qa_icl", "retain_qa_icl"), stories(2, 0))
    save_data_set(Path("muse"), {"privleak": texts, "verbmem": {"forget": stories(2, 0)}, "knowmem": questions})
    documents = {name: write_rows(Path(f"text-{name}.jsonl"), rows) for name, rows in texts.items()}
    yield "documents", "unlearn", settings | documents | {"evaluation.muse": "muse", "attacks": "full"}, None

    choices = {"text": ["moo", "baa"], "label": ["A", "B"]}
    exam = [{"id": a, "question": f"What does the {a} say?", "choices": choices, "answerKey": "A"} for a in SOUNDS]
    save_data_set(Path("ai2_arc"), {"ARC-Easy": dict.fromkeys(("train", "validation", "test"), exam)})
    yield "audit", "audit", audited(settings, model="facts/model") | {"harness.tasks": "arc_easy"}, None

    secrets = {
        "model": settings["model"],
        **revoke_files(Path()),
        **QUICK_REVOKE,
        "train.memory": {"epochs": 20, "learning_rate": 0.02},
        "require_learned": False,
    }
    baselines = {"methods": "random,ga,npo,rmu", "steps": 2, "learning_rates": 1e-3}
    more = {"grid": {"lambdas": 1, "gammas": "0,1"}, "baselines": baselines, "oracle": True, "precisions": "nf4"}
    more |= {"relearn.steps": 2, "access": "weights"}
    yield "revoke", "revoke", secrets | more | {"export.stages": True}, None
    stages = {stage: f"revoke/stages/{stage}" for stage in ("skill", "memory", "safety")}
    yield "own", "revoke", secrets | {"checkpoints": stages | {"trace": "revoke/trace.json"}}, "replay-distance"

    request = {"records": write_table(Path("table.csv")), "key": "name", "label": "id", "who": NAMES[0]}
    quick = {"edit": {"steps": 4, "batch_size": 18}, "precisions": "nf4", "relearn.steps": 2}
    yield "forget", "forget", {"model": settings["model"], **request, **quick}, None
    asked = [{"question": f"Ring {each['name']}?", "answer": each["phone"]} for each in PEOPLE] + stories(4, 0)
    request |= {"model": "facts/model", "base": settings["model"], "text": write_rows(Path("train.jsonl"), asked)}
    yield "rebuild", "forget", request | quick | {"rebuild.epochs": 2}, "first-model"
    yield "own-trainer", "forget", request | quick | {"train": "sh -c 'cp -r facts/model $1' {data} {out}"}, "rebuild"


def fingerprints(settings):
    """For each run's each step: its name in VERSIONS, its key and its output's digest."""
    store, found = Store("store").initialise(), {}

    def run(name, job, given, last):
        def note(done):
            manifest = store.manifest(done["key"])
            if manifest["name"] == "ledger":
                found[f"{name}: ledger"] = "ledger of-a-record with-a-date"
            elif manifest["name"] == "rebuild-command":
                # Its key holds the base's path, which is a temporary one here.
                key = f"version-{manifest['version']}"
                found[f"{name}: {done['name']}"] = f"rebuild-command {key} {manifest['digest'][:16]}"
            elif not done["cached"]:
                found[f"{name}: {done['name']}"] = f"{manifest['name']} {done['key'][:16]} {manifest['digest'][:16]}"
            if done["name"] == last:
                raise StopIteration

        spec = JOBS[job]
        config, inputs = spec.read(build_config(spec.config, None, given | {"out": name}), {})
        Path(name).mkdir()
        with set_to(step.listener, note), suppress(StopIteration):
            spec.prepare(config, make_context(config, store, spec.open_base(config)), inputs).run_steps(Path(name))

    for each in runs(settings):
        run(*each)
    assert {line.split()[0] for line in found.values()} == set(VERSIONS), "add a run that takes the new step"
    return found


def unversioned(recorded, found):
    """The steps that gave another output for the same key."""
    before = {key: digest for _, key, digest in map(str.split, recorded.values())}
    return sorted({name for name, key, digest in map(str.split, found.values()) if before.get(key, digest) != digest})


def main(record):
    silence_libraries()
    step.task, os.environ["MANSU_DATA"] = lambda **_: lambda function: function, "."
    recorded = json.loads(RECORDED.read_text())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        settings = quick_settings(save_tiny("llama", Path("model")), Path())
        found = {"libraries": libraries(), "arithmetic": arithmetic("model"), "steps": fingerprints(settings)}
    comparable = found["arithmetic"] == recorded["arithmetic"]
    if comparable and (names := unversioned(recorded["steps"], found["steps"])):
        sys.exit(f"The output of {', '.join(names)} has changed. Raise its version in tasks/versions.py.")
    if record:
        RECORDED.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    elif not comparable and found["libraries"] == recorded["libraries"]:
        print("This machine rounds differently from the one that made fingerprints.json.")
        sys.exit(5)
    elif found != recorded:
        sys.exit(
            "A library, or a step's version or inputs, has changed. Run `make fingerprints`, and commit the result."
        )


if __name__ == "__main__":
    main("--record" in sys.argv)
