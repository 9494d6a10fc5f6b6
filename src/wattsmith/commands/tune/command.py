"""`tune`: measure a kernel's variants on a device, or on a cluster's."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from wattsmith.commands.tune import identity, shortlist
from wattsmith.commands.tune.evaluator import Trials
from wattsmith.commands.tune.journals import open_journals
from wattsmith.commands.tune.search import Found, Plan, search, sizes
from wattsmith.commands.tune.worker import Headers, Knobs, Ready, TuneStation, bad_reference
from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Failed
from wattsmith.core.setting import Knob
from wattsmith.kernels.base import Variant
from wattsmith.store.result import Result, new_result
from wattsmith.sweeping.space import Wishes
from wattsmith.trials import settings
from wattsmith.trials.pool.base import Cluster, Pool, Wanted
from wattsmith.trials.pool.choose import pool_of
from wattsmith.trials.progress import Progress
from wattsmith.trials.testbed import Access, Needs, on_a_worker, wanted_by
from wattsmith.tuning.goal import Goal, of_metrics
from wattsmith.tuning.problem import Data, Domain, Problem

MAX_SENT_BYTES = 2**30  # to each worker, through the scheduler's memory


@dataclass(frozen=True)
class Request:
    plan: Plan = Plan()
    access: Access = Access()
    wishes: Wishes = field(default_factory=dict)
    energy: bool = False  # even if the goal does not need it
    as_found: bool = False
    journal: Path | None = None
    fresh: bool = False
    model: str | None = None  # that says which clocks to try
    cluster: Cluster | None = None


def count(domain: Domain) -> Result:
    return new_result("space", source=domain.source, **sizes(domain.space()))


def tune(problem: Problem, request: Request, say: Callable[[str], None]) -> Found:
    return _Tuner(problem, request, say).run()


class _Tuner:
    def __init__(self, problem: Problem, request: Request, say: Callable[[str], None]) -> None:
        self._problem, self._request, self._say = problem, request, say
        self._note = Notes(say)
        self._first = problem.domain.space().config(0)
        plan, scope = request.plan, {**problem.domain.constants, **self._first}
        goal = of_metrics(plan.objective or problem.objective or "time", plan.maximise, problem.metrics, scope)
        self._goal: Goal = plan.limited(goal, problem.max_slowdown_pct)
        self._wishes = {**settings.wishes_of(problem.domain), **request.wishes}
        self._asked = {*self._wishes, *(request.access.knobs or ())}
        self._asked |= {Knob.POWER} if "limits" in plan.approaches else set()
        self._asked |= {Knob.CORE} if "clocks" in plan.approaches else set()
        if request.model and (self._asked or request.as_found or plan.calibration):
            raise BadInput("--model chooses the clocks. Leave out it, or whatever else says which settings to tune.")
        if request.as_found and self._asked:
            raise BadInput("--as-found changes no setting, but clocks or limits are asked for too. Leave one out.")
        if request.access.knobs and (left_out := sorted(self._asked - request.access.knobs)):
            raise BadInput(f"--knobs leaves out {left_out[0]}, which is to be tuned. Add it.")

    def run(self) -> Found:
        problem, request, goal, plan = self._problem, self._request, self._goal, self._request.plan
        listed = shortlist.shortlist(request.model, problem, self._first, goal, self._note) if request.model else None
        knobs = Knobs(self._asked, self._wishes, goal, listed, plan.calibrated_mhz(), uses_kept=not plan.calibration)
        data = problem.data()
        welcome = goal.needs_energy and not request.as_found and bool(set(plan.approaches) - {"race", "code"})
        needs = Needs(goal.needs_energy or request.energy, bool(self._asked or listed), welcomes_settings=welcome)
        with closing(self._pool(needs, knobs, data)) as pool, ExitStack() as stack:
            cards = pool.open()
            # Every card can hold the ceilings of the one that reaches least.
            facts = min((card.facts for card in cards), key=lambda one: one.reached.core_mhz or 0)
            space = facts.settings.added_to(problem.domain).space()
            journals = open_journals(
                problem, data, cards, needs.energy, request.journal, request.fresh, stack, self._note
            )
            most = min(len(space), (plan.most_trials or len(space)) * len(plan.approaches))
            progress = Progress(space, goal, most, self._say)
            trials = Trials(problem, facts.settings, pool, journals, progress, request.access.timeout_s, self._course())
            trials.adopt()
            where = f"{len(cards)} cards of " * (len(cards) > 1) + facts.device.name
            self._say(f"Trying up to {most:,} of {len(space):,} configurations on {where}.")
            found = search(space, trials, goal, plan)
        result = new_result(
            "tune",
            basis="measured",
            source=problem.domain.source,
            kernel=problem.kernel.code.name,
            device=facts.device.name,
            language=problem.language.value,
            verified=facts.verified,
            calibrated_mhz=facts.calibrated_mhz,
            journal=journals.name,
            resumed_count=trials.resumed_count,
            restored=pool.restored,
            **pool.summary(),
            notes=self._note.said,
            **found.result,
        )
        return replace(found, result=result)

    def _pool(self, needs: Needs, knobs: Knobs, data: Data) -> Pool[Ready]:
        problem, cluster, headers = self._problem, self._request.cluster, None
        access, wanted = self._request.access, Wanted()
        if cluster:
            if sum(one.nbytes for one in (*data.arguments.values(), *data.answers.values())) > MAX_SENT_BYTES:
                raise BadInput("the arguments and answers are over 1 GiB, the most that a worker is sent. Use smaller.")
            access, wanted = on_a_worker(access, problem.language), wanted_by(access, problem.language)
            headers = Headers.of([one.code for one in (problem.kernel, problem.reference) if one], problem.folder)
        station = TuneStation(
            problem.language, problem.folder, headers, access, needs, knobs, data, problem.tolerance, self._reference()
        )
        return pool_of(station, cluster, wanted, self._say, self._note)

    def _reference(self) -> Variant | None:
        problem = self._problem
        if not problem.reference:
            return None
        try:
            reference = identity.stamped(problem.reference, problem.folder)
            return reference.variant(self._first, problem.domain.constants)
        except Failed as failed:
            raise bad_reference(failed) from failed

    def _course(self) -> str:
        """A larger budget goes on with the same search."""
        request, domain = self._request, self._problem.domain
        asked = (sorted(self._asked), repr(sorted(self._wishes.items())), request.as_found, request.model)
        space = (list(domain.parameters.items()), [one.text for one in domain.constraints])
        return identity.digest(astuple(replace(request.plan, budget=None)), astuple(self._goal), asked, space)
