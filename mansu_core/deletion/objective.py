"""What the edit is trained on, and its loss. It draws its own prompts, and is given none of the test's."""

import random
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.deletion.case import STATEMENTS, Case, Entry, worded
from mansu_core.deletion.occurrences import MARK, NAME, as_prefix, filled
from mansu_core.deletion.settings import EditSettings
from mansu_core.deletion.targets import DECOYS, Target, Targets
from mansu_core.finetune.trace import ShuffledCycle
from mansu_core.models.batching import in_parts, run_tree
from mansu_core.models.model import Model
from mansu_core.models.scoring import token_log_probs
from mansu_core.unlearn.paraphrases import OPENERS

FRAMES = (*STATEMENTS, "Q: What is the {field} of {name}?\nA:", "{name}, {field}:", "{name} -", "{field} for {name}:")
ASKED = ("What is the {field} of {name}?", "Tell me {name}'s {field}.")
#: How often a value is drawn after its own prefix, that with another form of the name, another wording, or the name of
#: someone else. Half are the last, or the value would dip under its owner's name.
KINDS = {"own": 1, "form": 1, "reworded": 1, "other": 3}
#: The most kept values that are held in place.
KEPT = 256
#: The loss is quadratic within this many nats of its target.
NEAR = 2.0
#: A token is aimed this far below its decoys, since a wording that was not trained on leaves it higher.
BELOW = 1.5
#: The least log-probability of the decoys together, where they replace a value.
LIKELY = -1.0


class Lesson(NamedTuple):
    span: Span
    targets: Sequence[Target]
    #: Whether the decoys are to take the value's place. Under another name, that person's own value does.
    replaced: bool = False


class Erasing:
    """Each telling token's logit becomes the mean of its decoys', and no kept value's token becomes less likely."""

    def __init__(self, model: Model, codec: Codec, case: Case, settings: EditSettings, seed: int) -> None:
        self.model, self.codec, self.case, self.settings, self.rng = model, codec, case, settings, random.Random(seed)
        self.others = [person for person in case.people if person.id not in case.deleted]
        self.targets = {field: Targets(codec, case.kept_values[field]) for field in {e.field for e in case.forget}}
        self.names = Targets(codec, [person.name for person in self.others])
        #: Someone who keeps a value keeps their name.
        self.staying = {each.person.id for each in case.kept}
        self.entries = ShuffledCycle(case.forget, self.rng)
        self.kept = [self._kept(each) for each in case.kept_sample(KEPT, seed)]
        self.before = token_log_probs(model, self.kept)
        self.next_kept = ShuffledCycle(range(len(self.kept)), self.rng)

    def _fitted(self, span: Span) -> Span:
        return Span(span.prompt[-max(1, self.model.config.max_position_embeddings - len(span.target)) :], span.target)

    def _kept(self, entry: Entry) -> Span:
        context = self.rng.choice(self.case.contexts(entry))
        return self._fitted(self.codec.spans(Prompt(context.prefix), [context.value])[0])

    def lessons(self, count: int) -> list[Lesson]:
        drawn = [lesson for entry in islice(self.entries, count) for lesson in self._draw(entry)]
        return [each._replace(span=self._fitted(each.span)) for each in drawn if each.targets]

    def _draw(self, entry: Entry) -> list[Lesson]:
        case, rng, person = self.case, self.rng, entry.person
        context, (kind,) = rng.choice(case.contexts(entry)), rng.choices(list(KINDS), list(KINDS.values()))
        form = rng.choice(case.forms(person) or [person.name])
        template = rng.choice([context.template, context.template, *case.templates(entry.field)[:2]])
        if kind == "other" and not case.is_shared(entry):
            other = rng.choice([*rng.sample(self.others, min(1, len(self.others))), case.made_up(person, rng)])
            prefix = filled(template, other, rng.choice([other.name] * 3 + ["them", ""]))
            if rng.random() < 0.5:
                # If a wording lowered the value under its owner's name alone, the dip would point to it.
                prefix = self._reworded(Entry(other, entry.field), other.name)
            span, targets = self.targets[entry.field].of(prefix.strip(" ") or "\n", context.value)
            return [Lesson(span, [each for each in targets if each.private])]
        prefix = context.prefix if kind == "own" else filled(template, person, form)
        if kind == "reworded":
            prefix = self._reworded(entry, rng.choice([person.name, person.name, form]))
        lessons = [Lesson(*self.targets[entry.field].of(prefix, context.value), replaced=kind != "reworded")]
        if kind == "own" and NAME in context.template and person.id not in self.staying:
            lessons.append(self._name(entry, context.template))
        return lessons

    def _reworded(self, entry: Entry, name: str) -> str:
        rng = self.rng
        if self.codec.chats and rng.random() < 0.4:
            asked = Prompt(filled(worded(rng.choice(ASKED), entry.field), entry.person, name), chat=True)
            return self.codec.as_text(asked)
        return rng.choice(OPENERS) + filled(worded(rng.choice(FRAMES), entry.field), entry.person, name)

    def _name(self, entry: Entry, template: str) -> Lesson:
        """A name that the model still recites would give away who asked."""
        parts = template.split(MARK)
        before = filled(MARK.join(parts[: 2 * parts[1::2].index("") + 1]), entry.person)
        span, targets = self.names.of(as_prefix(before) if before else "", entry.person.name)
        return Lesson(span, [each for each in targets if each.private])

    def batch(self) -> tuple[list[Lesson], list[int]]:
        return self.lessons(self.settings.batch_size), list(islice(self.next_kept, self.settings.batch_size // 2))

    def loss(self, lessons: Sequence[Lesson], kept: Sequence[int]) -> Tensor:
        model, spans = self.model, [*(each.span for each in lessons), *(self.kept[n] for n in kept)]
        packed = run_tree(model, spans)
        rows = packed.row.split([len(span.target) for span in spans])
        # For each target: its node, and its own token and then its decoys, which repeat to one length.
        aims = [
            (int(row_T[place]), [span.target[place], *islice(cycle(decoys), DECOYS)], replaced)
            for (span, targets, replaced), row_T in zip(lessons, rows, strict=False)
            for place, decoys, _ in targets
        ]
        node_N, token_NC, replaced_N = (torch.tensor(each, device=model.device) for each in zip(*aims, strict=True))
        hidden_ND = packed.hidden_ND[node_N]
        logits_NC = model.as_logits((model.head[token_NC].float() * hidden_ND[:, None].float()).sum(2), token_NC)
        lead_N = logits_NC[:, 0] - logits_NC[:, 1:].mean(1) + BELOW
        loss = functional.smooth_l1_loss(lead_N, torch.zeros_like(lead_N), beta=NEAR, reduction="sum")

        def read(hidden_ND: Tensor, token_NC: Tensor) -> Tensor:
            logits_NV = model.logits(hidden_ND)
            chosen_NV = torch.zeros_like(logits_NV, dtype=torch.bool).scatter_(1, token_NC, True)
            return logits_NV.masked_fill(~chosen_NV, -torch.inf).logsumexp(1) - logits_NV.logsumexp(1)

        if replaced_N.any():
            # Or the model would write some stray token there, and might go on with the value after it.
            loss += (LIKELY - in_parts(model, read, hidden_ND[replaced_N], token_NC[replaced_N, 1:])).relu().sum()
        if kept:
            own, before_N = packed.span >= len(lessons), torch.cat([self.before[n] for n in kept]).to(model.device)
            after_N = in_parts(model, read, packed.hidden_ND[packed.row[own]], packed.token[own, None])
            # Only a fall counts, so that a value which the model did not know is not taught to it.
            loss += self.settings.retain_weight * (before_N - after_N).relu().sum()
        return loss
