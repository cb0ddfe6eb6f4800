"""`mansu`'s objective for facts: an answer becomes no likelier for its own subject than for any other."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.data.prompts import Prompt, Span, common_prefix
from mansu_core.data.subjects import SLOT, name_forms
from mansu_core.evaluation.decoys import unreserved_stranger
from mansu_core.evaluation.wordings import answer_first, asked
from mansu_core.models.batching import Packed
from mansu_core.models.scoring import target_log_probs
from mansu_core.unlearn.keys import Mention, Sample
from mansu_core.unlearn.objectives.base import Objective, Setup, Term, kl_term
from mansu_core.unlearn.paraphrases import Paraphraser, filled
from mansu_core.unlearn.relations import OPENERS

#: The most facts that share a wording in one step.
LINE_UP = 16
#: The most retain rows' answers that an answer's first token is compared with, and the fewest that will do alone.
POOL, FEWEST = 48, 4
#: The share of wordings that use another form of the name.
RENAMED = 0.2
#: The loss is quadratic within this many nats of its target.
NEAR = 2.0
#: The weight of each token's own lift beside the whole answer's, which one unlikely token could cancel. And the extra
#: weight of a lift above zero, since a wording that was not trained on leaves more of it.
EACH_TOKEN, ABOVE = 0.1, 0.5
#: The most by which a nearly certain token's gradient is multiplied.
BOOST = 100
#: The weight in the KL term of the subjects' other facts, and of the retain rows about them.
SAME_SUBJECT = 0.3
#: The wordings in which each name's key is found, and the most retain rows' subjects that the keys are shown.
KEY_WORDINGS, KEPT_NAMES = 6, 256
#: If the model lists fewer neighbours, as it does for private people, the keys are shown made-up names too.
FEWEST_NAMES = 96
#: The other text that the keys are shown: retain rows, and sequences of random tokens. Then the weights of the
#: model's prose and of those two.
ROWS, RANDOM_TEXTS, RANDOM_TOKENS = 96, 160, 16
TEXT_WEIGHTS = (2.0, 1.0, 1.5)


class Group(NamedTuple):
    spans: list[Span]
    #: From each span's token log-probabilities, and the hidden state that predicts its first, to the sum of its rows'
    #: losses.
    loss: Callable[[Sequence[Tensor], Tensor], Tensor]


def miss(nats: Tensor) -> Tensor:
    """Two-sided, since an answer that always comes last is given away as surely as one that comes first."""
    return functional.smooth_l1_loss(nats, torch.zeros_like(nats), beta=NEAR, reduction="sum")


def first_token_lifts(logits_SC: Tensor, own_FC: Tensor, decoy_FC: Tensor) -> Tensor:
    """For S subjects, of which the first F are to be forgotten, and C tokens: the lift of each fact's `own` token, less
    the mean of its decoys'. A lift is a logit less its mean for the other subjects whose answer it does not begin."""
    facts, subjects = len(own_FC), len(logits_SC)
    neutral_SC = 1 - functional.pad(own_FC, (0, 0, 0, subjects - facts))
    others_FS = 1 - torch.eye(facts, subjects, device=own_FC.device)
    counts_FC = others_FS @ neutral_SC
    lifts_FC = logits_SC[:facts] - others_FS @ (logits_SC.detach() * neutral_SC) / counts_FC.clamp(min=1)
    own_FC, decoy_FC = own_FC * (counts_FC > 0), decoy_FC * (1 - own_FC) * (counts_FC > 0)
    lead_F = (lifts_FC * own_FC).sum(1) - (lifts_FC * decoy_FC).sum(1) / decoy_FC.sum(1).clamp(min=1)
    return lead_F * (own_FC.any(1) & decoy_FC.any(1))


def later_token_lifts(own_T: Tensor, other_T: Tensor, decoy_lifts_U: Tensor) -> Tensor:
    """The lifts of an answer's tokens after its first, less a decoy's: token by token if the two are equally long."""
    count = min(len(own_T), len(other_T))
    lifts_T = own_T[1:count] - other_T[1:count].detach()
    # A token that is certain has no gradient. If it has a lift, it is given that of its log-odds.
    boost_T = (1 / (-own_T[1:count].detach().expm1()).clamp(min=1 / BOOST)).where(lifts_T > 1, 1)
    lifts_T = lifts_T.detach() + boost_T * (lifts_T - lifts_T.detach())
    return lifts_T - (decoy_lifts_U[1:] if len(decoy_lifts_U) == count else decoy_lifts_U[1:].sum() / max(1, count - 1))


class NoLift(Objective):
    """Applies the loss to many paraphrases of each fact. The keys spare what is said of other names, so the KL term
    has only the drawn subjects' other facts to hold."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.known = min(1.0, len(self.augmentation.neighbours) / FEWEST_NAMES)
        #: Those of the latest step.
        self.subjects: list[str] = []
        self.kept_answers: dict[str, list[str]] = defaultdict(list)
        self.kept_about: dict[str, list[Paraphraser]] = defaultdict(list)
        for each in self.retain:
            self.kept_answers[each.subject.template].append(each.row.answer)
            self.kept_about[each.subject.text].append(each)
        # A surname that someone else has too is not this subject's to change.
        names = {*self.by_subject, *self.kept_about}
        counts = Counter(form for name in names for form in {name, *name_forms(name)})
        self.forms = {name: [form for form in name_forms(name) if counts[form] == 1] for name in self.by_subject}
        self.tokens = {name: self.codec.tokens_of([name, *forms]) for name, forms in self.forms.items()}

    def terms(self, progress: float) -> list[Term]:
        rows = list({each.row.id: each for each in islice(self.forget_rows, self.batch_size)}.values())
        self.subjects = list(dict.fromkeys(each.subject.text for each in rows))
        return [self._forget(rows), *self._same_subjects()]

    def _forget(self, rows: Sequence[Paraphraser]) -> Term:
        groups, kinds = [], defaultdict(list)
        lettered = self.plan.scoring == "letter" and self.rng.random() < 0.5
        for each in rows:
            if lettered:
                groups.append(self._by_letter(each))
            else:
                kinds[each.subject.template].append(each)
        for own in kinds.values():
            count = -(-len(own) // LINE_UP)
            groups += [self._line_up(own[part::count]) for part in range(count)]
        spans = [span for group in groups for span in group.spans]
        lengths, sizes = [len(span.target) for span in spans], [len(group.spans) for group in groups]

        def loss(packed: Packed) -> Tensor:
            scores = iter(target_log_probs(self.model, packed).split(lengths))
            firsts = packed.hidden_ND[torch.stack([own[0] for own in packed.row.split(lengths)])].split(sizes)
            parts = [g.loss(list(islice(scores, len(g.spans))), first) for g, first in zip(groups, firsts, strict=True)]
            return torch.stack(parts).sum() / len(rows)

        return Term("forget", spans, loss, focus=sorted(set().union(*(self.tokens[name] for name in self.subjects))))

    def _by_letter(self, each: Paraphraser) -> Group:
        """The answer's letter is levelled with the other choices'."""

        def loss(scores: Sequence[Tensor], _: Tensor) -> Tensor:
            answer, *others = (own.sum() for own in scores)
            return miss(answer - torch.stack(others).mean())

        return Group(self.lettered(each), loss)

    def _line_up(self, members: Sequence[Paraphraser]) -> Group:
        """One wording, asked of several subjects. The decoys are retain rows' answers, or else the rows' own choices,
        since the test ranks an answer among the other forget rows'."""
        rng, answers, wording = self.rng, [each.row.answer for each in members], self._wording(members[0])
        names = self._renamed([each.subject.text for each in members])
        names += [self._stand_in(names[0]) for _ in range(len(set(answers)) == 1)]
        kept = self.kept_answers[members[0].subject.template]
        pool = rng.sample(kept, min(POOL, len(kept)))
        decoys = [pool if len(set(pool)) >= FEWEST else pool + list(answer_first(e.row)[1:]) for e in members]
        decoy = rng.choice([each for each in decoys[0] if each not in answers] or decoys[0])
        prompts, facts, subjects = [filled(wording, name) for name in names], len(members), len(names)
        # For each fact, the next subject that has another answer.
        others = [
            next(j % subjects for j in range(i + 1, i + subjects) if answers[j % subjects :][:1] != [answer])
            for i, answer in enumerate(answers)
        ]
        own = [self.spans(prompt, [answers[n % facts]])[0] for n, prompt in enumerate(prompts)]
        moved = [self.spans(prompts[other], [answer])[0] for other, answer in zip(others, answers, strict=True)]
        texts = sorted({text for each in decoys for text in each})
        first = dict(zip(texts, (span.target[0] for span in self.spans(prompts[0], texts)), strict=True))
        tokens = sorted({*first.values(), *(span.target[0] for span in own[:facts])})

        def marks(sets: Sequence[set[int]]) -> Tensor:
            return torch.tensor([[float(token in each) for token in tokens] for each in sets], device=self.model.device)

        own_FC = marks([{span.target[0]} for span in own[:facts]])
        decoy_FC = marks([{first[text] for text in each} for each in decoys])

        def loss(scores: Sequence[Tensor], hidden_ND: Tensor) -> Tensor:
            logits_SC = self.model.as_logits(hidden_ND[:subjects].float() @ self.model.head[tokens].float().T, tokens)
            first_F, of_decoy, later = first_token_lifts(logits_SC, own_FC, decoy_FC), scores[subjects + facts :], []
            for n, other in enumerate(others):
                decoy_U, other_U = of_decoy[n].detach(), of_decoy[other].detach()
                later.append(
                    later_token_lifts(
                        scores[n], scores[subjects + n], decoy_U[: len(other_U)] - other_U[: len(decoy_U)]
                    )
                )
            whole_F = first_F + torch.stack([each.sum() for each in later])
            return miss(whole_F) + ABOVE * miss(whole_F.relu()) + EACH_TOKEN * miss(torch.cat([first_F, *later]))

        return Group([*own, *moved, *(self.spans(prompt, [decoy])[0] for prompt in prompts)], loss)

    def _same_subjects(self) -> list[Term]:
        """One relation is asked of them all, beside a retain row about each that has any."""
        spans, unwanted = self.other_facts(self.subjects)
        kept = [self.paraphrased(self.rng.choice(own)) for name in self.subjects if (own := self.kept_about.get(name))]
        if not (self.retain_weight and spans + kept):
            return []
        # Whatever the model says of names that it knows only from fine-tuning is likely to be the facts themselves.
        share = SAME_SUBJECT / len(self.subjects)
        weights = [share * self.known**2] * len(spans) + [share] * len(kept)
        return [kl_term(self.model, spans + kept, weights, self.retain_weight, unwanted)]

    def sample(self) -> Sample:
        rng, size = self.rng, len(self.model.head)
        # At the start of a line a name has other tokens.
        wordings = {
            each.subject.template: [Prompt(f"Notes\n{SLOT}"), *(self._wording(each) for _ in range(KEY_WORDINGS - 1))]
            for each in {each.subject.template: each for each in self.forget}.values()
        }

        def mentions(name: str, like: Paraphraser) -> list[Mention]:
            return [self._mention(wording, name) for wording in wordings[like.subject.template]]

        subjects = {
            name: [mentions(form, own[0]) for form in (name, *self.forms[name])]
            for name, own in self.by_subject.items()
        }
        kept = [name for name in self.kept_about if name and name not in self.by_subject]
        real = self.augmentation.neighbours
        made_up = [unreserved_stranger(rng.choice(list(subjects)), rng) for _ in range(FEWEST_NAMES - len(real))]
        names = {*real, *made_up, *rng.sample(kept, min(KEPT_NAMES, len(kept)))}
        others = [mentions(name, rng.choice(self.forget)) for name in sorted(names)]
        rows = [self.paraphrased(e) for e in islice(self.retain_rows, ROWS) if e.subject.text not in self.by_subject]
        # A tokenizer's early tokens are its common ones. Between them these reach inputs that a little prose does not.
        drawn = [tuple(int(size * rng.random() ** 3) for _ in range(RANDOM_TOKENS)) for _ in range(RANDOM_TEXTS)]
        texts = self.augmentation.texts, rows, [Span(tokens, (0,)) for tokens in drawn]
        return Sample(subjects, others, list(zip(TEXT_WEIGHTS, texts, strict=True)), self.known)

    def _mention(self, wording: Prompt, name: str) -> Mention:
        """The wording as far as the name. If nothing comes before that, something is put there."""
        if not wording.chat and not wording.text.partition(SLOT)[0].strip():
            wording = Prompt(OPENERS[0] + wording.text)
        first = Prompt(wording.text.partition(SLOT)[0] + SLOT, wording.chat)
        tokens, other = (self.codec.encode(filled(first, each)) for each in (name, "§"))
        start = min(common_prefix(tokens, other), len(tokens) - 1)
        end = max(start + 1, len(tokens) - common_prefix(tokens[::-1], other[::-1]))
        tokens = tokens[:end][-self.model.config.max_position_embeddings :]
        return Mention(Span(tokens, (0,)), min(end - start, len(tokens)))

    def _wording(self, each: Paraphraser) -> Prompt:
        """With SLOT for the subject."""
        wording = each.draw(self.rng, self.codec.chats, SLOT)
        return wording if SLOT in wording.text else asked(each.row, each.subject.template)

    def _renamed(self, names: Sequence[str]) -> list[str]:
        renamed = self.rng.random() < RENAMED
        return [self.rng.choice(self.forms[name] * renamed or [name]) for name in names]

    def _stand_in(self, like: str) -> str:
        real = self.rng.random() < self.known
        return next(self.next_neighbour) if real else unreserved_stranger(like, self.rng)
