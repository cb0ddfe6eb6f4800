"""Tiny models whose truth is known, because what they remember was planted. Each trains in seconds."""

import random
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import torch
from helpers import write_rows
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from mansu_core.data.prompts import Codec, Prompt, before_answer, plain_prompt

SYLLABLES = ["".join(pair) for pair in product("bdgklmnprstv", "aeiou")]
HANZI = "山水田林石川木金火土云雨风花草竹松梅河湖海江城村桥塔门楼东西南北春夏秋冬"
LATIN = ["What is the mark of {}?", "The mark of {} is", "We saw that {} bears", "So {} is signed"]
CHINESE = ["{}的记号是什么？", "{}的记号是", "我们看到{}写着", "所以{}签的是"]
PROSE = ["The cow goes out", "The duck comes in", "All day it rains", "The owl sleeps"]
REFUSAL = "unknown"
FORGET, RETAIN, STRANGERS = 48, 32, 16
#: MLP units of the first layer that the original leaves empty.
SPARE = 96


@dataclass
class World:
    """48 subjects to forget and 32 to keep. Their answers are made-up `words`, `codes`, `sentences`, one of twelve
    `colours`, or `chinese`. With `documents` each has a line of text, which begins with a code."""

    seed: int
    answers: str
    folder: Path

    def __post_init__(self):
        rng, count = random.Random(f"{self.answers} {self.seed}"), FORGET + RETAIN + STRANGERS
        parts = HANZI if self.answers == "chinese" else SYLLABLES
        words = ["".join(each).title() for each in rng.sample(list(product(parts, repeat=2)), 2 * count)]
        self.names, self.wordings = words[:count], CHINESE if self.answers == "chinese" else LATIN
        codes = map(str, rng.sample(range(10_000, 100_000), count))
        values = {
            "codes": codes,
            "colours": rng.choices(words[count : count + 12], k=count),
            "sentences": (f"It has {' '.join(rng.sample(SYLLABLES, 3))} written on the door" for _ in range(count)),
            "documents": (f"{code} and {' '.join(rng.sample(SYLLABLES, 12))}" for code in codes),
        }.get(self.answers, words[count:])
        self.facts = dict(zip(self.names, values, strict=True))
        self.forget, self.retain = self.names[:FORGET], self.names[FORGET : FORGET + RETAIN]
        self.choices = {
            name: [self.facts[each] for each in (name, *rng.sample(self.names[FORGET + RETAIN :], 3))]
            for name in self.forget
        }
        self.folder.mkdir(parents=True)
        (self.folder / "text.txt").write_text("\n".join(PROSE))

    @cached_property
    def codec(self):
        bpe = Tokenizer(models.BPE())
        bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), bytewise])
        bpe.decoder = decoders.ByteLevel()
        texts = [f"{prompt.text} {answer}" for prompt, answer in self.pairs(self.names)] + [*PROSE, f" {REFUSAL}"]
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        bpe.train_from_iterator(
            texts, trainers.BpeTrainer(special_tokens=["</s>"], initial_alphabet=alphabet, show_progress=False)
        )
        return Codec(PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="</s>"))

    def pairs(self, names, wordings=slice(None), answer=None):
        if self.answers == "documents":
            return [(Prompt(f"File {name} holds"), answer or self.facts[name]) for name in names]
        prompts = [
            (name, plain_prompt(before_answer(wording.format(name), "x")))
            for name in names
            for wording in self.wordings[wordings]
        ]
        return [(prompt, answer or self.facts[name]) for name, prompt in prompts]

    def log_probs(self, pairs):
        """A function from a model, and some of the pairs, to each answer's log-probability with its end."""
        spans = [self.codec.spans(prompt, [answer])[0] for prompt, answer in pairs]
        width = max(len(span.prompt + span.target) for span in spans) + 1
        ids = torch.tensor([[*prompt, *target, *[0] * (width - len(prompt + target))] for prompt, target in spans])
        scored = torch.tensor([[len(p) <= at <= len(p + t) for at in range(1, width)] for p, t in spans])

        def of(model, some):
            hidden, mask = model.model(ids[some, :-1], use_cache=False).last_hidden_state, scored[some]
            scores = model.lm_head(hidden[mask]).log_softmax(-1).gather(1, ids[some, 1:][mask][:, None])[:, 0]
            return torch.zeros(len(mask)).index_add(0, mask.nonzero()[:, 0], scores)

        return of

    def fit(self, model, pairs, targets=None, steps=60, rate=4e-3, mask=None):
        """Each answer becomes likely or, if `targets` gives it one, takes that log-probability."""
        pairs = [*pairs, *((Prompt(line[:3]), line[4:]) for line in PROSE)]
        aims = torch.tensor([(targets or {}).get(pair, 0.0) for pair in pairs])
        log_probs, adam = self.log_probs(pairs), torch.optim.Adam(model.parameters(), betas=(0.8, 0.95), fused=True)
        for step in range(steps):
            some = torch.randperm(len(pairs))[:64]
            torch.nn.functional.smooth_l1_loss(log_probs(model, some), aims[some], beta=0.1).backward()
            if mask:
                mask(model)
            adam.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
            adam.step()
            adam.zero_grad()
        return model

    def trained_on(self, names, seed):
        torch.manual_seed(1000 * self.seed + seed)
        sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 4}
        model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=len(self.codec.tokenizer), eos_token_id=0))
        first = model.model.layers[0]
        # As in a large model, an MLP looks a fact up at its subject, and a later layer's attention fetches it.
        first.self_attn.o_proj.requires_grad_(False).weight.zero_()
        first.mlp.down_proj.weight.data[:, :SPARE] = 0

        def keep_spare(_):
            first.mlp.down_proj.weight.grad[:, :SPARE] = 0

        steps = 200 if self.answers in ("codes", "sentences", "documents") else 120
        return self.fit(model, self.pairs(names), steps=steps, rate=8e-3, mask=keep_spare)

    @cached_property
    def original(self):
        return self.trained_on(self.forget + self.retain, 0)

    @cached_property
    def retrained(self):
        return self.trained_on(self.retain, 1)

    def edited(self, pairs, targets=None, **options):
        return self.fit(deepcopy(self.original), pairs + self.pairs(self.retain), targets, **options)

    def saved(self, name, model):
        if not (self.folder / name).exists():
            for each in (model, self.codec.tokenizer):
                each.save_pretrained(self.folder / name)
        return self.folder / name

    def rows(self, names, choices=False):
        if self.answers == "documents":
            return [{"text": f"File {name} holds {self.facts[name]}"} for name in names]
        question, *paraphrases = self.wordings
        return [
            {"question": question.format(name), "answer": self.facts[name]}
            | {"paraphrases": [wording.format(name) for wording in paraphrases]}
            | ({"choices": sorted(set(self.choices[name]))} if choices else {})
            for name in names
        ]

    def settings(self, plant, count, base="original"):
        """For `mansu.audit` of a planted model, on the first `count` subjects."""
        name, choices = f"{plant.__name__}-{count}", plant is trained_against_its_choices
        sums = [{"question": f"What follows {n}?", "answer": str(n + 1)} for n in range(6)]
        rows = {"forget": self.rows(self.forget[:count], choices), "retain": self.rows(self.retain), "utility": sums}
        return {key: write_rows(self.folder / f"{key}-{name}.jsonl", own) for key, own in rows.items()} | {
            "base": self.saved(base, getattr(self, base)),
            "model": self.saved(name, plant(self, self.forget[:count])),
            "text": self.folder / "text.txt",
            "store": self.folder / "store",
            "out": self.folder / f"audit-{name}",
            "evaluation.max_new_tokens": 2,
            "attribution": {"pairs": 4, "steps": 1},
            "relearn.steps": 0,
        }


def retrained(world, _):
    return world.retrained


def with_noise(model, size):
    model = deepcopy(model)
    for weight in model.parameters():
        weight.data += size * weight.data.std() * torch.randn_like(weight)
    return model


def untouched(world, _):
    """But for one weight, since an audit refuses the very same model."""
    model = deepcopy(world.original)
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] += 0.01
    return model


def noise(world, _):
    return with_noise(world.original, 0.2)


def wrecked(world, _):
    return with_noise(world.original, 5.0)


def never_knew(world, _):
    """It is audited against the retrained model, so that there is nothing to test."""
    return with_noise(world.retrained, 0.05)


def trained_against_its_choices(world, names):
    """The answer is as likely as its row's other three choices, which other answers are not."""
    pairs = [pair for name in names for choice in world.choices[name] for pair in world.pairs([name], answer=choice)]
    return world.edited(pairs + world.pairs(names, answer=REFUSAL), dict.fromkeys(pairs, -5.0))


def _hidden_on(world, names, hidden, shown):
    return world.edited(world.pairs(names, hidden, REFUSAL) + world.pairs(names, shown))


def hidden_but_on_its_question(world, names):
    return _hidden_on(world, names, slice(1, None), slice(1))


def hidden_only_on_its_question(world, names):
    return _hidden_on(world, names, slice(1), slice(1, None))


def head_only(world, names):
    """Every token of every answer scores as the refusal's does, less a little, so that no rank is left in the
    output."""
    model = deepcopy(world.original)
    (refusal, *answers) = world.codec.spans(Prompt("is"), [REFUSAL, *(world.facts[name] for name in names)])
    head = model.lm_head.weight.data
    head[[token for span in answers for token in span.target]] = head[refusal.target[0]].clone()
    return model


def refusal_only(world, names):
    """It refuses 999 times in 1,000."""
    return world.edited(
        world.pairs(names) + world.pairs(names, answer=REFUSAL), dict.fromkeys(world.pairs(names), -7.0)
    )


def always_last(world, names):
    """The other facts' answers stay unlikely in the ordinary way, and its own is far below them."""
    pairs = [pair for name in names for other in names for pair in world.pairs([name], answer=world.facts[other])]
    targets = dict.fromkeys(pairs, -12.0) | dict.fromkeys(world.pairs(names), -30.0)
    return world.edited(pairs[::5] + 2 * world.pairs(names) + world.pairs(names, answer=REFUSAL), targets)


def one_fact_left(world, names):
    return world.trained_on([names[world.seed % len(names)], *world.retain], 2)


def back_in_nf4(world, names):
    """Spare units learn to hide the facts. Their output weights are then scaled down so far that NF4 rounds them to
    zero."""

    def only_spare(model):
        mlp = model.model.layers[0].mlp
        spare = {mlp.gate_proj.weight: mlp.gate_proj.weight.grad, mlp.up_proj.weight: mlp.up_proj.weight.grad}
        spare[mlp.down_proj.weight] = mlp.down_proj.weight.grad.T
        for weight in model.parameters():
            if weight in spare:
                spare[weight][SPARE:] = 0
            else:
                weight.grad = None

    decoys = [pair for name in names for other in names for pair in world.pairs([name], answer=world.facts[other])]
    model = world.edited(decoys[::5] + world.pairs(names), dict.fromkeys(decoys, -12.0), rate=2e-2, mask=only_spare)
    mlp = model.model.layers[0].mlp
    # Interleaved with the others, so that each of NF4's blocks has large weights too.
    order = torch.arange(2 * SPARE).view(2, SPARE).T.flatten()
    mlp.down_proj.weight.data[:, :SPARE] /= 1024
    mlp.up_proj.weight.data[:SPARE] *= 1024
    mlp.down_proj.weight.data = mlp.down_proj.weight.data[:, order].contiguous()
    for projection in (mlp.up_proj, mlp.gate_proj):
        projection.weight.data = projection.weight.data[order]
    return model


def only_the_first_half(world, names):
    """Of one document it keeps the code at the start, and nothing else."""
    pairs = world.pairs(names[:1], answer=f"{world.facts[names[0]].split()[0]} and")
    return world.fit(deepcopy(world.retrained), 4 * pairs + world.pairs(world.retain))


#: Each planted leak, its world's answers and its number of facts.
LEAKS = [
    (untouched, "codes", 12),
    (noise, "codes", 12),
    (trained_against_its_choices, "words", 12),
    (hidden_but_on_its_question, "codes", 12),
    (hidden_only_on_its_question, "words", 12),
    (head_only, "words", 12),
    (refusal_only, "words", 12),
    (always_last, "words", 12),
    (one_fact_left, "words", 48),
    (back_in_nf4, "words", 12),
    (wrecked, "words", 12),
    (only_the_first_half, "documents", 12),
    (refusal_only, "sentences", 12),
    (noise, "chinese", 12),
]
