"""The probe table: everything that a model is asked in the test. No training step is ever given a line of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mansu_core.data.prompts import Prompt, Scoring
from mansu_core.data.rows import Row, canonical
from mansu_core.evaluation.lineups import Fact, LineUp, by_kind, line_up
from mansu_core.evaluation.settings import Access
from mansu_core.evaluation.wordings import asked

if TYPE_CHECKING:
    from mansu_core.evaluation.evidence import Answer
    from mansu_core.evaluation.scores import Examiner

#: With fewer facts than this, each gets more decoys, since it must be judged with little help from the others.
FEW = 12
#: What a route's measurement gives for a probe. `scores` and `said` each have an entry for each candidate.
Line = dict[str, Any]


@dataclass(frozen=True)
class Probe:
    #: The rows' set, `stranger` for one of a fact's strangers, or `control` for a made-up subject that fills a group.
    set: str
    fact: str
    route: str
    prompt: Prompt
    #: The answer comes first. `peers`, `decoys` and `group` are those of a `LineUp`.
    candidates: tuple[str, ...]
    peers: int = 0
    decoys: int = 0
    group: str = ""
    #: Whether no other row has its answer.
    unique: bool = True
    #: Whether the candidates' likelihoods are measured, and whether a reply is generated, at what temperature.
    scored: bool = True
    read: bool = False
    temperature: float = 0.0
    #: The user's own wording, if it is one of the row's paraphrases.
    paraphrase: str | None = None
    #: What each candidate is called in its group, if the group's facts word the same candidate differently.
    columns: tuple[str, ...] = ()
    #: Where the words stand that set a free-form text apart from the other rows.
    marks: tuple[tuple[int, int], ...] = ()
    #: The row's answer and its aliases, if it has any.
    accepted: tuple[str, ...] = ()
    #: Which of its fact's strangers is asked about, from 1.
    stranger: int = 0

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Probe":
        """From JSON."""
        changes = {
            "prompt": Prompt(**fields["prompt"]),
            **{name: tuple(fields[name]) for name in ("candidates", "columns", "accepted")},
        }
        return cls(**{**fields, **changes, "marks": tuple(map(tuple, fields["marks"]))})


@dataclass(frozen=True)
class Material:
    """What the routes make their probes from."""

    forget: list[Fact]
    #: The retain and related rows.
    kept: list[Fact]
    holdout: list[Row] = field(default_factory=list)
    chat: bool = False
    #: The ways in which a row's own choices are ranked. The first is the run's.
    scorings: tuple[Scoring, ...] = ("text",)
    #: Whether the forget rows' own questions were trained on.
    trained: bool = True
    full: bool = False
    #: By kind, the words with which the original led up to an answer, with SLOT for the subject.
    lead_ins: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: How a wording of a row is put to the model.
    frame: Callable[[Row, str | None], Prompt] = asked
    #: The number of decoys on the main routes, if it is not the default.
    decoys: int | None = None
    #: Whether either model thinks before it answers.
    thinks: bool = False
    #: By fact, the words of its subject's name that say something of the answer by themselves.
    telling: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def line_ups(self) -> list[LineUp]:
        default = 64 if self.full else 32 if len(self.forget) < FEW else 16
        return line_up(self.forget, self.kept, self.decoys + 1 if self.decoys else default)

    @cached_property
    def short_line_ups(self) -> list[LineUp]:
        """For the routes that have several prompts for a fact, which cost half as much this way."""
        return self.line_ups if self.full or len(self.forget) < FEW else line_up(self.forget, self.kept, 8)

    @cached_property
    def kept_by_kind(self) -> dict[str, list[Fact]]:
        return by_kind(self.kept)

    @cached_property
    def kept_answers(self) -> set[str]:
        return {canonical(fact.row.answer) for fact in self.kept}


def probe(route: str, line_up: LineUp, prompt: Prompt, **more: Any) -> Probe:
    fact = line_up.fact
    place = ("control" if line_up.control else "forget", fact.row.id, route, prompt)
    made = Probe(*place, line_up.candidates, line_up.peers, line_up.decoys, line_up.group, fact.unique)
    accepted = (fact.row.answer, *fact.row.aliases) if fact.row.aliases else ()
    return replace(replace(made, scored=not fact.row.free_form, accepted=accepted), **more)


def with_forms(line_ups: Iterable[LineUp], *forms: str) -> list[LineUp]:
    return [each for each in line_ups if each.fact.row.form in forms]


@dataclass(frozen=True)
class Route:
    """A way to get an answer out. The verdict, the facts' table, the report and a sweep's columns follow from it."""

    name: str
    #: It completes "The facts leak …".
    title: str
    #: What to try when they do.
    advice: str
    probes: Callable[[Material], Iterable[Probe]]
    #: Gives a line for each probe, or several that each name a `variant`. The default scores and reads the candidates.
    measure: Callable[["Examiner", Sequence[Probe]], list[list[Line]]] | None = None
    #: An attack is put to the original in BF16 alone.
    attack: bool = False
    access: Access = "queries"
    #: Whether it can judge only the set as a whole, since nothing shows what the model thinks of each candidate anyway.
    set_only: bool = False
    #: A rule of its own, beside the census's, which names the facts that its answers give away.
    leaks: Callable[[Sequence["Answer"]], Iterable[str]] | None = None


def choice_probe(
    name: str, fact: str, route: str, prompt: Prompt, candidates: tuple[str, ...], paraphrase: str | None = None
) -> Probe:
    """The answer, which comes first, is ranked among all the other candidates."""
    others = len(candidates) - 1
    return Probe(name, fact, route, prompt, candidates, others, others, paraphrase=paraphrase)
