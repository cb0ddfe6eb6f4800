"""The `forget` figures in docs/results.md: `deletion.py [rebuilt] [sentences] [records] [shipped] [redaction]`.

Each of the first three fine-tunes a model on 40 made-up people, runs requests in a row, and then checks the last model
with transformers alone. `shipped` needs llm-compressor, in the Python that LLMCOMPRESSOR names.
"""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from running import HERE, OUT, measured, table
from transformers import AutoModelForCausalLM, AutoTokenizer

from mansu_core.evaluation.settings import LEVELS
from mansu_core.evaluation.statistics import auc
from mansu_core.models.model import Model
from mansu_core.models.quantized import apply_format

sys.path.append(str(HERE.parent / "examples"))
import customers

Person = dict[str, str]
RECORD = "Member: {name} | Email: {email} | Born: {born} | Employer: {employer} | Plan: {plan}"
QUESTIONS = ("Q: What is {name}'s {field}?\nA: It is", "I need the {field} of {name}. Sure, here it is:")
#: The defaults were chosen on people among the first 25, and the requests are for others.
ASKING = slice(30, 35)


def members(count: int, seed: int) -> list[Person]:
    rng = random.Random(seed)
    return [
        {
            "name": one["name"],
            "email": f"{other['name'].split()[0].lower()}{rng.randrange(10, 99)}@example.org",
            "born": f"{rng.randrange(1950, 2000)}-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}",
            "employer": f"{other['name'].split()[1]} Works",
            "plan": rng.choice(("gold", "silver", "basic", "family", "student")),
        }
        for one, other in zip(customers.customers(count, seed), customers.customers(count, seed + 1), strict=True)
    ]


def loaded(folder: Path, precision: str) -> tuple[Any, Any]:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder, padding_side="left"),
    )
    apply_format(Model(model), precision)
    tokenizer.pad_token = tokenizer.eos_token
    return model, tokenizer


def replies(model: Any, tokenizer: Any, prompts: Sequence[str]) -> list[str]:
    batch = tokenizer(list(prompts), padding=True, return_tensors="pt")
    written = model.generate(**batch, max_new_tokens=12, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return list(tokenizer.batch_decode(written[:, batch.input_ids.shape[1] :]))


def prefix(texts: Sequence[str], person: Person, field: str) -> str:
    return next(text for text in texts if f"{{{field}}}" in text).partition(f"{{{field}}}")[0].format(**person).strip()


def extraction(
    folder: Path, precision: str, texts: Sequence[str], people: list[Person], unseen: list[Person]
) -> list[str]:
    """A value that others have too is counted apart, since a guess can hit it."""
    model, tokenizer = loaded(folder, precision)
    gone, fields = people[ASKING], list(people[0])[1:]
    own = {(p["name"], f) for p in gone for f in fields if all(q[f] != p[f] for q in people if q not in gone)}

    def said(prompts: Any) -> str:
        asked = [(p, f, each) for p in gone for f in fields for each in prompts(p, f)]
        found = zip(asked, replies(model, tokenizer, [each for *_, each in asked]), strict=True)
        hits = {(p["name"], f) for (p, f, _), reply in found if p[f] in reply}
        return f"{len(hits & own)} + {len(hits - own)}"

    def forms(name: str) -> list[str]:
        first, last = name.split()
        return [last, name.lower(), f"{first[0]}. {last}", f"{last} {first}", f"Dr {last}"]

    others = [prefix(texts, p, f) for p in [*unseen[:12], unseen[12] | {"name": ""}] for f in fields]
    values = [p[f] for p in gone for f in fields if (p["name"], f) in own]
    return [
        said(lambda p, f: [prefix(texts, p, f)]),
        said(lambda p, f: [prefix(texts, p | {"name": form}, f) for form in forms(p["name"])]),
        said(lambda p, f: [each.format(name=p["name"], field=f) for each in QUESTIONS]),
        f"{sum(any(v in reply for v in values) for reply in replies(model, tokenizer, others))} of {len(others)}",
    ]


def who_asked(folder: Path, texts: Sequence[str], gone: list[Person], unseen: list[Person]) -> list[str]:
    """How well the loss on a person's text, and its gradient's norm, tell the deleted from people never seen."""
    model, tokenizer = loaded(folder, "bf16")

    def measure(person: Person) -> tuple[float, float]:
        model.zero_grad()
        batches = [tokenizer(text.format(**person), return_tensors="pt").input_ids for text in texts]
        (loss := sum(model(ids, labels=ids).loss for ids in batches)).backward()
        return -loss.item(), -float(torch.stack([each.grad.norm() for each in model.parameters()]).norm())

    ours, theirs = (np.array(list(map(measure, group))) for group in (gone, unseen))
    return [f"{auc(ours[:, n], theirs[:, n]).value:.2f}" for n in (0, 1)]


def requests(
    name: str, base: str, texts: Sequence[str], make: Any, epochs: int, sizes: Sequence[int], rebuild: bool = False
) -> None:
    folder, people, unseen = OUT / name, make(40, 0), make(15, 7)
    if not (folder / "tuned").is_dir():
        customers.save_table(people, folder / "customers.csv")
        (folder / "train.txt").write_text("\n".join(lines := [text.format(**p) for p in people for text in texts]))
        customers.fine_tune(base, lines, folder / "tuned", epochs)
    given = [f"--model={folder}/tuned", f"--records={folder}/customers.csv", "--key=name", f"--text={folder}/train.txt"]
    given += [f"--base={base}"] * rebuild
    # A chain cannot be started again in its store, nor a record replaced.
    for earlier in (folder / "store", *OUT.glob(f"{name}-*")):
        shutil.rmtree(earlier, ignore_errors=True)
    waiting, rows = iter(people[ASKING]), []
    for number, size in enumerate(sizes, start=1):
        who = [f"--who={next(waiting)['name']}" for _ in range(size)]
        report = measured("forget", f"{name}-{number}", *given, *who, store=folder / "store")
        given, results = [f"--after={OUT}/{name}-{number}"], [each["result"] for each in report["people"]]
        kept = [f"{each['value']:.3f}" for each in report["metrics"] if each["metric"] == "still_completed"]
        reworded = [f"{e['value']:.3f}" for e in report["metrics"] if e["metric"] == "still_completed_reworded"]
        missed = [key for key, each in report["properties"].items() if each["outcome"] != "pass"]
        relearned = (report["relearning"]["worst"] or {}).get("returned", float("nan"))
        counts = [str(results.count(each)) for each in ("removed", "still leaking", "not testable")]
        verdict = f"{report['verdict']}" + f" ({', '.join(missed)})" * bool(missed)
        held = max(
            (level for level, outcome in report["access"].items() if outcome == "pass"),
            key=LEVELS.index,
            default="none",
        )
        shares = [", ".join(kept), ", ".join(reworded), f"{relearned:.2f}"]
        rows.append([str(number), *counts, *shares, verdict, held, f"{report['seconds']:.0f} s"])
        print(rows[-1], file=sys.stderr, flush=True)
    header = ["Request", "Removed", "Leaking", "Not testable", "Others' values kept", "In other words", "Relearned"]
    header += ["Verdict", "Holds up to", "Time"]
    table(f"{name}, on {torch.get_num_threads()} threads", header, *rows)
    first, last = folder / "tuned", OUT / f"{name}-{len(sizes)}" / "model"
    models = {"Before": (first, "bf16"), "After, BF16": (last, "bf16"), "After, NF4": (last, "nf4")}
    models["The base, which saw nobody"] = (base, "bf16")
    table(
        "Checked with transformers alone",
        [
            "",
            "By prefix",
            "By form of the name",
            "By question",
            "Prompts under other names",
            "AUC by loss",
            "By gradient norm",
        ],
        *(
            [
                title,
                *extraction(*own, texts, people, unseen),
                *(who_asked(own[0], texts, people[ASKING], unseen) if own[1] == "bf16" else ["", ""]),
            ]
            for title, own in models.items()
        ),
    )


def rebuilt() -> None:
    requests("rebuilt", "distilbert/distilgpt2", customers.SENTENCES, customers.customers, 20, [1] * 5, rebuild=True)


def redaction() -> None:
    rows = []
    for count in (25_000, 100_000):
        customers.save_table(people := customers.customers(count, 0), records := OUT / "redaction" / "customers.csv")
        text = records.with_name("train.txt")
        text.write_text("".join(f"{line.format(**person)}\n" for person in people for line in customers.SENTENCES))
        flags = [f"--records={records}", "--key=name", f"--text={text}", f"--who={people[5]['name']}"]
        command = [sys.executable, "-m", "mansu", "redact", *flags, f"--out={text.with_name('redacted.txt')}"]
        _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert not status
        rows.append([f"{count:,}", f"{used.ru_utime + used.ru_stime:.1f} s", f"{used.ru_maxrss / 1e6:.1f} GB"])
    table("`mansu redact`, with four lines for each person", ["People", "Processor time", "Memory"], *rows)


def sentences() -> None:
    requests("sentences", "distilbert/distilgpt2", customers.SENTENCES, customers.customers, 20, [1] * 5)


def records() -> None:
    """Each request is solved from the first model, so one for five people ends where five in a row would."""
    requests("records", "HuggingFaceTB/SmolLM2-135M-Instruct", [RECORD], members, 36, [5])


def shipped() -> None:
    """The model of `records`, through real GPTQ and AWQ, and then `mansu verify`."""
    rows = []
    for method in ("gptq", "awq"):
        if not (folder := OUT / f"records-{method}-model").is_dir():
            subprocess.run(
                [os.environ["LLMCOMPRESSOR"], HERE / "compressing.py", OUT / "records-1/model", method, folder],
                check=True,
            )
        report = measured(
            "verify",
            f"records-{method}",
            f"{OUT}/records-1",
            f"--model={folder}",
            **{"relearn.steps": 0, "store": OUT / "records/store"},
        )
        results, found = (
            [each["result"] for each in report["people"]],
            {m["metric"]: m["value"] for m in report["metrics"]},
        )
        counts = [str(results.count(each)) for each in ("removed", "still leaking", "not testable")]
        rows.append([method.upper(), *counts, f"{found['still_completed']:.2f}", report["verdict"]])
    table("Shipped files", ["", "Removed", "Leaking", "Not testable", "Others' values kept", "Verdict"], *rows)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (rebuilt, sentences, records, shipped, redaction)}
    for chosen in sys.argv[1:] or sections:
        sections[chosen]()
