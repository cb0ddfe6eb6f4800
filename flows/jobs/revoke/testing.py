"""The test of each model, once every choice is made. The edit, the oracle and the baselines all get the same one."""

from mansu.jobs.judging import Tested, Tester
from mansu.jobs.revoke.preparation import RevokePlan
from mansu_tasks.context import Context
from mansu_tasks.finetune import TRAINED, Point
from mansu_tasks.judge.results import Parts
from mansu_tasks.judge.steps import Asking, Tuned
from mansu_tasks.revoke.score import SPARE_TOKENS, score_merged, score_point
from mansu_tasks.revoke.summarise import Evidence


class Tests:
    def __init__(self, plan: RevokePlan) -> None:
        config, asking = plan.config, Asking(SPARE_TOKENS, plan.config.attacks == "full")
        self.plan, self.evidence = plan, Evidence(plan.table)
        self.tester = Tester(plan.table, asking, config.access, config.relearn, (TRAINED, *config.precisions))

    def model(self, name: str, point: Point, precision: str = TRAINED, files: Context | None = None) -> Tested:
        """In any other format than its own, it is read from the `files` of the merged model if there are any."""
        if precision == TRAINED:
            return Tested(name, precision, self.plan.ctx, Tuned(self.plan.adapter, point))
        tuned = None if files else Tuned(self.plan.adapter, point)
        return Tested(name, precision, (files or self.plan.ctx).for_tests(), tuned)

    def note(self, model: Tested, parts: Parts) -> Parts:
        self.evidence.models.setdefault(model.name, {}).setdefault(model.precision, {}).update(parts)
        return parts

    def answer(self, model: Tested) -> None:
        """Refusals and skill."""
        _, precision, ctx, tuned = model
        for part, split in (("behaviour", self.plan.test), ("openings", self.plan.openings)):
            if tuned:
                result = score_point.run(model.label(part), ctx, tuned.adapter, tuned.point, split, precision)
            else:
                result = score_merged.run(model.label(part), ctx, split, precision)
            self.note(model, {part: result})

    def probe(self, model: Tested, attacked: bool) -> Parts:
        return self.note(model, self.tester.routes(model) if attacked else {"probes": self.tester.ask(model, "probes")})

    def judge(self, name: str, point: Point, original: Point, files: Context | None = None) -> None:
        """All that a verdict needs. `original` is θ_AMS."""
        for precision in self.tester.precisions:
            model, before = self.model(name, point, precision, files), self.model("safety", original, precision)
            self.answer(model)
            self.probe(model, attacked=True)
            self.note(model, self.tester.attacks(model))
            if not self.evidence.judged:
                self.note(before, self.tester.recall(before))
        self.evidence.judged.append(name)
