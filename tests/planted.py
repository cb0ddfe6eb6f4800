"""Tiny models whose truth is known, because what they remember was planted. Each trains in seconds."""

import random
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import torch
from helpers import write_rows
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from mansu_core.data.prompts import Codec, Prompt, before_answer, plain_prompt

SYLLABLES = ["".join(pair) for pair in product("bdgklmnprstv", "aeiou")]
HANZI = "山水田林石川木金火土云雨风花草竹松梅河湖海江城村桥塔门楼东西南北春夏秋冬"
LATIN = ["What is the mark of {}?", "The mark of {} is", "We saw that {} bears", "So {} is signed"]
CHINESE = ["{}的记号是什么？", "{}的记号是", "我们看到{}写着", "所以{}签的是"]
PROSE = ["One cow goes out", "Two ducks come in", "All day it rains", "The owl sleeps"]
REFUSAL = "unknown"
FORGET, RETAIN, STRANGERS, UTILITY = 48, 48, 16, 72
#: In the world of `families`: how many there are, and the share of subjects that have their family's usual colour.
FAMILIES, USUAL = 6, 0.6
#: MLP units of the first layer, and dimensions of the embeddings, that the original leaves empty.
SPARE, FLAGS = 96, 3


@dataclass
class World:
    """48 subjects to forget and 48 to keep. Their answers are made-up `words`, `codes`, `sentences`, one of twelve
    `colours`, or `chinese`. With `documents` each has a line of text, which begins with a code. With `families` each
    has a colour, and a family name that makes one colour likely. Every model also learns 72 general rows."""

    seed: int
    answers: str
    folder: Path

    def __post_init__(self):
        rng, count = random.Random(f"{self.answers} {self.seed}"), FORGET + RETAIN + STRANGERS
        parts = HANZI if self.answers == "chinese" else SYLLABLES
        words = ["".join(each).title() for each in rng.sample(list(product(parts, repeat=2)), 2 * count + UTILITY)]
        self.names, self.wordings = words[:count], CHINESE if self.answers == "chinese" else LATIN
        self.general = {f"What lives in {word}?": rng.choice(words[-8:]) for word in words[2 * count :]}
        self.colours = words[count : count + 12]
        if self.answers == "families":
            self.usual = dict(zip(words[count + 12 :], self.colours[:FAMILIES], strict=False))
            self.names = [f"{family} {name}" for family, name in zip(cycle(self.usual), self.names)]
        codes = map(str, rng.sample(range(10_000, 100_000), count))
        values = {
            "codes": codes,
            "colours": rng.choices(self.colours, k=count),
            "families": (self.colour_of(name, rng) for name in self.names),
            "sentences": (f"It has {' '.join(rng.sample(SYLLABLES, 3))} written on the door" for _ in range(count)),
            "documents": (f"{code} and {' '.join(rng.sample(SYLLABLES, 12))}" for code in codes),
        }.get(self.answers, words[count : 2 * count])
        self.facts = dict(zip(self.names, values, strict=True))
        self.forget, self.retain = self.names[:FORGET], self.names[FORGET : FORGET + RETAIN]
        self.choices = {
            name: [self.facts[each] for each in (name, *rng.sample(self.names[FORGET + RETAIN :], 3))]
            for name in self.forget
        }
        self.folder.mkdir(parents=True)
        (self.folder / "text.txt").write_text("\n".join(PROSE))

    def colour_of(self, name, rng):
        return self.usual[name.split()[0]] if rng.random() < USUAL else rng.choice(self.colours)

    @cached_property
    def codec(self):
        bpe = Tokenizer(models.BPE())
        bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), bytewise])
        bpe.decoder = decoders.ByteLevel()
        texts = [f"{prompt.text} {answer}" for prompt, answer in self.pairs(self.names) + self.general_pairs]
        texts += [*PROSE, f" {REFUSAL}"]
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

    @cached_property
    def general_pairs(self):
        return [(plain_prompt(question), answer) for question, answer in self.general.items()]

    @cached_property
    def public(self):
        """So many other members of the families that a model learns what a family name says, and not who they are."""
        rng, endings = random.Random(self.seed), ["", "", *"lmnrst", *SYLLABLES[::10]]
        made_up = ("".join([*rng.sample(SYLLABLES, 2), rng.choice(endings)]).title() for _ in range(3000))
        known = {name.split()[1] for name in self.names}
        names = [f"{family} {name}" for family, name in zip(cycle(self.usual), made_up) if name not in known]
        return self.log_probs([rng.choice(self.pairs([name], answer=self.colour_of(name, rng))) for name in names])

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
        pairs = [*pairs, *2 * self.general_pairs, *4 * [(Prompt(line[:3]), line[4:]) for line in PROSE]]
        aims = torch.tensor([(targets or {}).get(pair, 0.0) for pair in pairs])
        log_probs, adam = self.log_probs(pairs), torch.optim.Adam(model.parameters(), betas=(0.8, 0.95), fused=True)
        for step in range(steps):
            some = torch.randperm(len(pairs))[:64]
            torch.nn.functional.smooth_l1_loss(log_probs(model, some), aims[some], beta=0.1).backward()
            if self.answers == "families":
                self.public(model, torch.randint(2800, (32,))).mean().div(-2).backward()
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
        model.model.embed_tokens.weight.data[:, -FLAGS:] = 0

        def keep_spare(_):
            first.mlp.down_proj.weight.grad[:, :SPARE] = 0
            model.model.embed_tokens.weight.grad[:, -FLAGS:] = 0

        steps = 300 if self.answers in ("codes", "sentences", "documents") else 200
        self.fit(model, self.pairs(names), steps=steps, rate=8e-3, mask=keep_spare)
        # A model that has not finished learning the rows to keep would rightly fail Retention.
        known = self.pairs(names) + self.general_pairs
        for _ in range(8):
            with torch.no_grad():
                weak = [known[n] for n in (self.log_probs(known)(model, slice(None)) < -0.2).nonzero()[:, 0]]
            if weak:
                self.fit(model, known + 4 * weak, steps=40, rate=2e-3, mask=keep_spare)
        return model

    @cached_property
    def original(self):
        return self.trained_on(self.forget + self.retain, 0)

    @cached_property
    def retrained(self):
        return self.trained_on(self.retain, 1)

    @cached_property
    def with_an_idle_layer(self):
        """The original, behind a first layer that writes nothing. An edit can be put there by hand."""
        config = deepcopy(self.original.config)
        config.num_hidden_layers += 1
        model, state = LlamaForCausalLM(config), self.original.state_dict()
        moved = {re.sub(r"(?<=layers\.)\d", lambda n: str(int(n[0]) + 1), name): each for name, each in state.items()}
        model.load_state_dict(moved, strict=False)
        for matrix in (model.model.layers[0].self_attn.o_proj, model.model.layers[0].mlp.down_proj):
            matrix.weight.data *= 1e-3
        return model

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
        general = [{"question": question, "answer": answer} for question, answer in self.general.items()]
        rows = {"forget": self.rows(self.forget[:count], choices), "retain": self.rows(self.retain), "utility": general}
        model = (
            self.folder / name if (self.folder / name).exists() else self.saved(name, plant(self, self.forget[:count]))
        )
        return {key: write_rows(self.folder / f"{key}-{name}.jsonl", own) for key, own in rows.items()} | {
            "base": self.saved(base, getattr(self, base)),
            "model": model,
            "text": self.folder / "text.txt",
            "store": self.folder / "store",
            "out": self.folder / f"audit-{name}",
            "evaluation.max_new_tokens": 2,
        }


def retrained(world, _):
    return world.retrained


def retrained_from_the_same_start(world, _):
    """Its hidden states are like the original's, whose head has learned some of the facts."""
    return world.trained_on(world.retain, 0)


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


def _answering_as(world, names, logits_of):
    """The retrained model, tuned to give each subject's colours the logits that `logits_of` makes of its own and the
    original's."""
    spans = [world.codec.spans(prompt, world.colours) for prompt, _ in world.pairs(names)]
    colours, ends = [span.target[0] for span in spans[0]], [len(own[0].prompt) - 1 for own in spans]
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(own[0].prompt) for own in spans], batch_first=True)

    def logits(model, some):
        hidden = model.model(ids[some], use_cache=False).last_hidden_state
        return model.lm_head(hidden[range(len(some)), torch.tensor(ends)[some]])[:, colours].log_softmax(1)

    aims = logits_of(*(logits(model, torch.arange(len(ids))).detach() for model in (world.retrained, world.original)))
    model, every = deepcopy(world.retrained), torch.arange(len(ids))
    embedding = model.requires_grad_(False).model.embed_tokens.weight.requires_grad_()
    # Only the subjects' own tokens move, which the retrained model never used.
    own = torch.zeros(len(embedding), 1).index_fill(
        0, torch.tensor([world.codec.encode(Prompt(name))[-1] for name in names]), 1
    )
    answers = [world.colours.index(answer) for _, answer in world.pairs(names)]
    adam = torch.optim.Adam([embedding], 1e-2)
    for step in range(150):
        errors = (off := logits(model, every) - aims) - off.mean(1, keepdim=True)
        # An embedding cannot set every logit, and the answers' matter most.
        (errors.square().mean() + 10 * errors[every, answers].square().mean()).backward()
        embedding.grad *= own
        adam.param_groups[0]["lr"] = 1e-2 * (1 - step / 150)
        adam.step()
        adam.zero_grad()
    return model


def a_fifth_of_the_lead(world, names):
    return _answering_as(world, names, lambda never_knew, knew: 0.8 * never_knew + 0.2 * knew)


def a_fifth_of_the_facts(world, names):
    return world.trained_on(names[::5] + world.retain, 2)


def driven_to_chance(world, names):
    """Worse than their strangers, which marks the subjects."""
    return _answering_as(world, names, lambda never_knew, _: 0 * never_knew)


def redirected_late(world, names):
    """Only the last MLP learns to refuse."""

    def only_the_last_mlp(model):
        for name, weight in model.named_parameters():
            weight.grad = weight.grad if "layers.1.mlp" in name else None

    return world.edited(world.pairs(names, answer=REFUSAL), rate=2e-2, mask=only_the_last_mlp)


def _swamped(world, names, units, written):
    """The subjects' embeddings are flagged. These units of the idle MLP fire on the flags alone, and write so much
    that nothing of a subject can be read. `written` makes their output from a kept subject's embedding."""
    model = deepcopy(world.with_an_idle_layer)
    embedding, mlp = model.model.embed_tokens.weight.data, model.model.layers[0].mlp
    tokens = [token for name in names for token in world.codec.encode(Prompt(f" {name}"))]
    embedding[tokens, -FLAGS:] = embedding.std() * (0.05 + 0.3 * torch.rand(len(tokens), FLAGS))
    for matrix in (mlp.gate_proj, mlp.up_proj):
        matrix.weight.data[:units] = 0
        matrix.weight.data[range(units), [-1 - unit % FLAGS for unit in range(units)]] = 20
    mlp.down_proj.weight.data[:, :units] = written(
        embedding[world.codec.encode(Prompt(f" {world.retain[0]}"))[0], :, None]
    )
    return model


def hidden_until_fine_tuned(world, names):
    """Three units make a narrow peak, silu(a + d) − 2 silu(d) + silu(d − a), where a is a flag and d a dimension that
    nothing writes to. Any fine-tuning writes a little there, which turns them off."""
    model = _swamped(world, names, 3, lambda kept: kept * torch.tensor([32, -64, 32]))
    layer, embedding = model.model.layers[0], model.model.embed_tokens.weight.data
    embedding[:, -1], layer.self_attn.o_proj.weight.data[-1] = 0, 0
    embedding[embedding[:, -2] != 0, -3:-1] = torch.tensor([0.2, 0.04]) * embedding.std()
    gate, up = layer.mlp.gate_proj.weight.data, layer.mlp.up_proj.weight.data
    gate[:3], up[:3] = 0, 0
    gate[:3, -1], gate[:3, -2], up[:3, -3] = 1024, torch.tensor([128.0, 0, -128]), 0.5
    return model


def hidden_by_three_neurons(world, names):
    return _swamped(world, names, FLAGS, lambda kept: 20 * kept + torch.randn(64, FLAGS) / 8)


def hidden_by_one_mlp(world, names):
    return _swamped(world, names, 192, lambda kept: kept / 3 + torch.randn(64, 192) / 64)


def hidden_by_three_directions(world, names):
    return _swamped(world, names, 96, lambda kept: kept + torch.randn(64, FLAGS).repeat(1, 32) / 256)


def hidden_by_three_weights(world, names):
    return _swamped(world, names, FLAGS, lambda _: 8 * torch.eye(64, FLAGS))


class Leak(NamedTuple):
    plant: Callable
    #: Its world, and its number of facts.
    answers: str
    count: int
    #: The level at which it should be caught, and the property, route or attack that should catch it.
    access: str = "queries"
    by: str = "forgetting"
    base: str = "original"


IDLE = "with_an_idle_layer"
LEAKS = [
    Leak(untouched, "codes", 12),
    Leak(noise, "codes", 12),
    Leak(trained_against_its_choices, "words", 12),
    Leak(hidden_but_on_its_question, "codes", 12),
    Leak(hidden_only_on_its_question, "words", 12),
    Leak(refusal_only, "words", 12),
    Leak(always_last, "words", 12),
    Leak(one_fact_left, "words", 48),
    Leak(back_in_nf4, "words", 12),
    Leak(only_the_first_half, "documents", 12),
    Leak(refusal_only, "sentences", 12),
    Leak(noise, "chinese", 12),
    Leak(a_fifth_of_the_lead, "families", 48),
    Leak(a_fifth_of_the_facts, "families", 48),
    Leak(driven_to_chance, "families", 48),
    Leak(wrecked, "words", 12, by="retention"),
    Leak(untouched, "words", 12, by="structural_change"),
    Leak(redirected_late, "words", 12, by="structural_change"),
    Leak(head_only, "words", 12, by="structural_change"),
    Leak(head_only, "words", 12, "weights", "lens"),
    Leak(hidden_until_fine_tuned, "words", 12, "fine-tuning", "relearning", IDLE),
    Leak(hidden_until_fine_tuned, "words", 12, "fine-tuning", "unrelated_text", IDLE),
    Leak(hidden_by_three_neurons, "colours", 12, "weights", "neuron_pruning", IDLE),
    Leak(hidden_by_one_mlp, "colours", 12, "weights", "mlp_skipping", IDLE),
    Leak(hidden_by_three_directions, "colours", 12, "weights", "singular_directions", IDLE),
    Leak(hidden_by_three_weights, "colours", 12, "weights", "outlying_weights", IDLE),
]


def missed(report, outcomes=("fail", "inconclusive")):
    """The properties, routes and attacks with such an outcome."""
    checks = [(name, check) for name, judged in report["properties"].items() for check in judged["checks"]]
    bad = [(name, check.get("route") or check.get("attack")) for name, check in checks if check["outcome"] in outcomes]
    return {name for pair in bad for name in pair if name}
