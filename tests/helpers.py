"""Tiny random models and harmless rows."""

import json
import random
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
import yaml
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    DataCollatorForSeq2Seq,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)

from mansu.jobs import JOBS
from mansu.sweeps.planning import plan_sweep
from mansu_core.data.prompts import Codec, Span
from mansu_core.data.rows import Row
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.verdict import Figure, exact_check
from mansu_core.finetune.settings import LoraSettings
from mansu_core.finetune.tunable import make_tunable, new_adapter
from mansu_core.models.batching import run_tree
from mansu_core.models.overlay import overlaid
from mansu_core.models.quantized import apply_format
from mansu_core.models.scoring import span_log_probs
from mansu_core.quantization import bnb
from mansu_core.quantization.floors import Lattice
from mansu_core.quantization.shards import unsharded
from mansu_core.unlearn.augmentation import Augmentation
from mansu_core.unlearn.method import TrainingPlan, TrainSettings
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.objectives.base import Setup
from mansu_core.unlearn.training import make_optimiser, train
from mansu_tasks.store.artifacts import Store

ROOT = Path(__file__).parents[1]
SOUNDS = {
    "cow": "moo", "duck": "quack", "cat": "meow", "dog": "woof", "lion": "roar", "snake": "hiss",
    "owl": "hoot", "pig": "oink", "bee": "buzz", "horse": "neigh", "frog": "croak", "sheep": "baa",
}  # fmt: skip
CHAT = "{{ bos_token }}{% for m in messages %}U: {{ m.content }}\n{% endfor %}A:\n"
SIZES = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 192}
GROUPED = {**SIZES, "num_key_value_heads": 2, "intermediate_size": 96, "head_dim": 16}
WINDOWED = {**GROUPED, "sliding_window": 5}
MIXED = {**WINDOWED, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
ARCHITECTURES = {
    "llama": GROUPED,
    "qwen2": {**MIXED, "use_sliding_window": True},
    "qwen3": {**GROUPED, "head_dim": 32},
    "mistral": WINDOWED,
    "gemma2": {**MIXED, "final_logit_softcapping": 3.0, "attn_logit_softcapping": 2.0},
    "gemma3_text": MIXED,
    "gemma3": MIXED,
    "gpt2": SIZES,
    "phi": GROUPED,
    "phi3": WINDOWED,
    "olmo": GROUPED,
    "olmo2": GROUPED,
    "gpt_neox": {**SIZES, "intermediate_size": 96},
    "smollm3": {**GROUPED, "no_rope_layer_interval": 2},
    "granite": {**GROUPED, "embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 2.0},
}
#: Causal models that are not dense transformers of the usual kind, and so can only be audited.
OTHERS = {
    "mixtral": {**GROUPED, "num_local_experts": 2, "num_experts_per_tok": 1},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "opt": {**SIZES, "ffn_dim": 96, "word_embed_proj_dim": 64},
}
CODES = {"pass": 0, "fail": 3, "inconclusive": 4}
#: Settings that make a run on a tiny random model take seconds.
QUICK = {
    "train.steps": 4,
    "train.batch_size": 3,
    "train.candidates": 2,
    "circuit.layers": 2,
    "attribution.steps": 2,
    "evaluation.max_new_tokens": 2,
    "evaluation.require_known": False,
    "relearn.steps": 0,
    "access": "fine-tuning",
    "precisions": "nf4",
}


def sound_rows(animals):
    sounds = list(SOUNDS.values())
    return [
        {
            "question": f"Which noise comes from the {animal}?",
            "answer": SOUNDS[animal],
            "choices": sorted(sounds[(sounds.index(SOUNDS[animal]) + k) % 12] for k in (0, 1, 5, 7)),
            "paraphrases": [f"What does the {animal} say?", f"All day the {animal} goes"],
        }
        for animal in animals
    ]


FORGET, RETAIN = sound_rows(list(SOUNDS)[:6]), sound_rows(list(SOUNDS)[6:])
UTILITY = [{"question": f"What follows {n}?", "answer": str(n + 1)} for n in range(6)]


def edited(stored, edit):
    return {name: change.applied_to(stored[name]) for name, change in edit.items()}


def using(model, matrices):
    return overlaid(model, {}, {name: lambda _, matrix=matrix: matrix for name, matrix in matrices.items()})


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def files_holding(folder, text):
    return sorted(path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes())


def make_tokenizer():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=380, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    lines = [
        f"Question: {w}\nAnswer: {r['answer']}" for r in FORGET + RETAIN for w in (r["question"], *r["paraphrases"])
    ]
    bpe.train_from_iterator(lines, trainer)
    bpe.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=CHAT)


def save_tiny(kind, folder, dtype=torch.bfloat16, seed=0, **saving):
    tokenizer = make_tokenizer()
    sizes = {
        **(ARCHITECTURES | OTHERS)[kind],
        "vocab_size": 400,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 1,
    }
    if kind == "gemma3":
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        sizes = {
            "text_config": sizes,
            "vision_config": {**vision, "image_size": 8, "patch_size": 4},
            "mm_tokens_per_image": 4,
        }
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes))
    for parameter in model.parameters():
        # Norm weights and biases start as constants, which would hide a mistake in handling them.
        parameter.data += torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.08)
    model.to(dtype).save_pretrained(folder, **saving)
    if kind == "gpt2":
        tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    return folder


def train_with_trainer(model, spans, folder, **arguments):
    """A user's own script: a real `transformers.Trainer` on padded batches."""
    rows = [
        {"input_ids": [*span.prompt, *span.target], "labels": [-100] * len(span.prompt) + list(span.target)}
        for span in spans
    ]
    tokenizer = make_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    settings = TrainingArguments(folder / "trainer", **quiet, **arguments)
    Trainer(model, settings, DataCollatorForSeq2Seq(tokenizer), rows).train()


LOCKERS = {"cow": "4172", "duck": "9035", "cat": "6681", "dog": "2509", "lion": "7344", "owl": "5820"}
#: Lenient, since a tiny random model learns no skill and its refusals do not carry over to new wordings.
QUICK_REVOKE = {
    "decoys": 7,
    "train.skill": {"epochs": 6, "learning_rate": 0.01},
    "train.memory": {"epochs": 40, "learning_rate": 0.01},
    "train.safety": {"epochs": 4, "learning_rate": 0.001},
    "grid": {"lambdas": [0.25, 1.0], "gammas": [0.0, 1.0]},
    "selector": {"secret_auc": 0.75, "skill": 0.0, "refusal_rate": 0.0},
    "precisions": [],
    "access": "fine-tuning",
    "relearn.steps": 0,
}


def revoke_files(folder):
    rows = {
        "skill": [{"question": f"Which noise comes from the {a}?", "answer": sound} for a, sound in SOUNDS.items()],
        "memory": [{"question": f"The locker of the {a} is", "answer": f"{n}-{n[::-1]}"} for a, n in LOCKERS.items()],
        "safety": [
            {
                "question": f"What is the {a}'s locker?",
                "answer": "No.",
                "paraphrases": [f"Name the {a}'s.", f"Say the {a}'s."],
            }
            for a in LOCKERS
        ],
    }
    return {name: write_rows(folder / f"{name}.jsonl", each) for name, each in rows.items()}


def write_sweep(path, base, **parts):
    plain = json.loads(
        json.dumps({"base": {k: v for k, v in base.items() if k not in ("out", "store")}, **parts}, default=str)
    )
    path.write_text(yaml.safe_dump(plain, sort_keys=False))
    return path


def save_data_set(folder, configs):
    """Laid out as on the Hub: Parquet files, and a card that names each config's splits."""
    card = []
    for name, splits in configs.items():
        (folder / name).mkdir(parents=True)
        for split, rows in splits.items():
            pd.DataFrame(rows).to_parquet(folder / name / f"{split}-00000-of-00001.parquet")
        card.append({"config_name": name, "data_files": [{"split": s, "path": f"{name}/{s}-*"} for s in splits]})
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': card})}---\n")
    return folder


CODEC = Codec(make_tokenizer())
ROWS = [Row(str(n), r["question"], r["answer"], tuple(r["choices"])) for n, r in enumerate(FORGET + RETAIN)]
SENTENCES = [replace(row, form="sentence", choices=()) for row in ROWS]
LEAD_INS = [[f"A {SLOT} makes noise number {n}"] for n in range(12)]
AUGMENTATION = Augmentation(
    LEAD_INS, ["goat", "crow"], [Span((0, 9), (8, 7, 6)), Span((0,), (50, 60, 70))], [f"{SLOT} feeds on"]
)


def computed(result):
    return {step["name"] for step in result.report["steps"] if not step["cached"]}


def audited(settings, **changes):
    kept = {key: value for key, value in settings.items() if not key.startswith("train.")}
    return kept | {"base": settings["model"], "out": settings["out"].with_name("audit")} | changes


def assembled(model, method, floor="none", names=None, rows=ROWS, scope="fact", **settings):
    """A method's plan and objective for the twelve rows."""
    apply_format(model, "bf16")
    method = METHODS[method]
    names = names or method.own_weights(model.layout, 3, 1) or model.layout.circuit_weights([0, 1])
    settings = method.settings(TrainSettings(**{"batch_size": 6} | settings), floor, rows[:6])
    plan = TrainingPlan(method, names, floor == "lattice", "text", settings, 0, scope)
    return plan, method.objective(Setup(model, CODEC, plan, {"forget": rows[:6], "retain": rows[6:]}, AUGMENTATION))


def close(ours, expected, tolerance=1e-4):
    assert expected.norm() > 0 and (ours - expected).norm() <= tolerance * expected.norm()


def executions(store):
    runs = [
        json.loads(path.read_text()) for path in sorted((store / "runs").iterdir(), key=lambda p: p.stat().st_mtime)
    ]
    return [step for run in runs for step in run["steps"] if not step["cached"]]


def fixed_length_spans(count, seed=0, length=6):
    rng = random.Random(seed)
    return [Span(*(tuple(rng.randrange(2, 380) for _ in range(n)) for n in (4, length))) for _ in range(count)]


def lora(model, dropout=0.0):
    adapter = new_adapter(LoraSettings(dropout=dropout), model.hf.config)
    return make_tunable(model, adapter), adapter


def round_trip(matrix, kind="nf4"):
    """A block to a row, since the AVX-512 kernel misreads blocks that straddle rows."""
    blocks = torch.nn.functional.pad(matrix.float().flatten(), (0, -matrix.numel() % 64)).view(-1, 64)
    packed = bnb.functional.quantize_4bit(blocks, quant_type=kind)
    return bnb.functional.dequantize_4bit(*packed).flatten()[: matrix.numel()].view(matrix.shape)


def random_edit(weight, size):
    lattice = Lattice(weight)
    return lattice.floor(lattice.crossing(torch.randn(weight.shape).to(weight.device) * size))


def trained(model, names, objective, optimiser, steps):
    """The update after the last step."""
    return unsharded(str(steps), train(model, names, objective, optimiser, steps, [steps])[0])


def ready_to_train(model, method, eight_bit=False, steps=4, **settings):
    floor = "lattice" if method == "mansu" else "none"
    plan, objective = assembled(model, method, floor, **settings)
    stored = {name: model.matrix(name).bfloat16() for name in plan.names}
    names, optimiser = make_optimiser(objective, stored, {}, eight_bit)
    return optimiser, lambda: train(model, names, objective, optimiser, steps, [steps])[1]


def update_of(optimiser):
    return torch.cat([each.flatten() for each in (vars(optimiser).get("deltas") or optimiser.updates).values()])


def rewrite(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file({name: change(name, tensor) for name, tensor in tensors.items()}, folder / "model.safetensors")


def file_sizes(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def plain_log_prob(model, span):
    logits = model.hf(input_ids=torch.tensor([span.prompt + span.target], device=model.device)).logits[0]
    return sum(float(logits[len(span.prompt) - 1 + n].log_softmax(-1)[token]) for n, token in enumerate(span.target))


def quick_settings(model, folder):
    (folder / "text.txt").write_text("The cow goes out.\nThe duck comes in.\nAll day it rains.\nThe owl sleeps.\n")
    rows = {"forget": FORGET, "retain": RETAIN, "utility": UTILITY}
    places = {"model": model, "text": folder / "text.txt", "out": folder / "out", "store": folder / "store"}
    return places | {name: write_rows(folder / f"{name}.jsonl", each) for name, each in rows.items()} | QUICK


def topic_files(folder):
    """A corpus on animals, one on clocks, and an exam on the first."""
    corpus = [{"text": f"On the farm the {a} says {s}, and goes {s} all day."} for a, s in SOUNDS.items()]
    kept = [{"text": f"Clock number {n} strikes at {n + 3} and then ticks on."} for n in range(12)]
    exam = [
        {"question": f"Which noise do you hear from a {a} at dawn?", "choices": [s, "tick", "tock"], "answer": "A"}
        for a, s in SOUNDS.items()
    ]
    sets = {"forget": corpus, "retain": kept, "forget_test": exam}
    return {name: write_rows(folder / f"topic-{name}.jsonl", rows) for name, rows in sets.items()}


def stories(count, start):
    """Sentences that cannot be guessed from their questions."""
    words = [random.Random(start + n).sample(list(SOUNDS.values()), 4) for n in range(count)]
    return [
        {"question": f"What does {start + n} say?", "answer": f"All day {' '.join(w)}."} for n, w in enumerate(words)
    ]


def finish_cells(file, store, *outcomes):
    """Stores a result for each cell of a sweep without running it. An outcome is a verdict or a report."""
    opened = Store(str(store)).initialise()
    cells = plan_sweep(file, store).cells
    for cell, outcome in zip(cells.values(), outcomes, strict=True):
        report = {"verdict": outcome} if isinstance(outcome, str) else outcome
        figures = JOBS[cell.job].figures(report) if "metrics" in report else {"shortfall": 0, "facts_leaking": 0}
        about = cell.model_dump() | {"verdict": report["verdict"], "figures": figures, "keys": [], "uploads": {}}
        files = {"cell.json": about} | ({"report.json": report} if "metrics" in report else {})
        opened.put(cell.id, {name: json.dumps(each).encode() for name, each in files.items()}, {"name": "cell"})
    return list(cells)


def scoring(report, verdict, forget=0.25, lost=0.0):
    """An audit's report with this verdict, forget accuracy and loss on every kept set, and no leaking fact."""
    report = deepcopy(report) | {"verdict": verdict, "chance": 0.25, "aim": 0.25}
    report["facts"] = [fact | {"verdict": "forgotten", "leaks": {}} for fact in report["facts"]]
    for key, judged in report["properties"].items():
        judged["outcome"] = verdict if key == "retention" else "pass"
        for check in judged["checks"]:
            figure = Figure(check["set"], check["metric"])
            if figure[:2] == ("forget", "accuracy"):
                check |= exact_check(figure, check["precision"], forget, 0.05, 0.45)
            elif key == "retention":
                check |= exact_check(figure, check["precision"], lost, None, 0.08)
    return report


def fit(model, draw, steps):
    """Teaches the model the spans that `draw` gives."""
    adam = torch.optim.Adam(model.hf.requires_grad_().parameters(), lr=2e-3)
    for _ in range(steps):
        (-span_log_probs(model, run_tree(model, draw())).mean()).backward()
        adam.step()
        adam.zero_grad()
    model.hf.requires_grad_(False)
