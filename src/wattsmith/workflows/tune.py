"""`tune`: measure a kernel's variants on a device."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.outcome import Config, Failed, Failure, Outcome
from wattsmith.core.setting import Knob
from wattsmith.job.user import User
from wattsmith.kernels.base import Array
from wattsmith.store import calibrations
from wattsmith.store.result import Result, new_result
from wattsmith.store.state import state_folder
from wattsmith.store.trials import Journal
from wattsmith.sweeping.space import Wishes
from wattsmith.tuning.goal import Goal, of_metrics, with_metrics
from wattsmith.tuning.problem import KNOBS, Data, Domain, Problem
from wattsmith.workflows import tune_identity, tune_model, tune_settings
from wattsmith.workflows.testbed import Access, Needs, Testbed
from wattsmith.workflows.tune_identity import digest
from wattsmith.workflows.tune_progress import Progress
from wattsmith.workflows.tune_search import Found, Plan, search, sizes

UNVERIFIED = "No answer was given, so a variant that computes the wrong thing cannot be noticed."
UNTELLING = "The outputs hold their answers from the start, so a variant that does nothing passes. Check the inputs."
UNCALIBRATED = "This GPU has no calibration. `wattsmith calibrate` would find the few clocks that are worth tuning."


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
        self._wishes = {**tune_settings.wishes_of(problem.domain), **request.wishes}
        self._asked = {*self._wishes, *(request.access.knobs or ())}
        self._asked |= {Knob.POWER} if "limits" in plan.approaches else set()
        self._asked |= {Knob.CORE} if "clocks" in plan.approaches else set()
        if request.model and (self._asked or request.as_found or plan.calibration):
            raise BadInput("--model chooses the clocks. Leave out it, or whatever else says which settings to tune.")
        if request.as_found and self._asked:
            raise BadInput("--as-found changes no setting, but clocks or limits are asked for too. Leave one out.")
        if request.access.knobs and (left_out := sorted(self._asked - request.access.knobs)):
            raise BadInput(f"--knobs leaves out {left_out[0]}, which is to be tuned. Add it.")
        self._stamped = tune_identity.stamped(problem.kernel, problem.folder)
        self._resumed = 0

    def run(self) -> Found:
        problem, request, goal, plan = self._problem, self._request, self._goal, self._request.plan
        given_mhz = plan.calibrated_mhz()
        listed = request.model and tune_model.shortlist(request.model, problem, self._first, goal, self._note)
        data = problem.data()
        welcome = goal.needs_energy and not request.as_found and bool(set(plan.approaches) - {"race", "code"})
        needs = Needs(goal.needs_energy or request.energy, bool(self._asked or listed), welcomes_settings=welcome)
        with Testbed(problem.language, problem.folder, request.access, needs, self._note) as testbed:
            self._testbed, member = testbed, testbed.member
            best_mhz = given_mhz or self._kept_mhz(testbed)
            if listed:
                listed.check(member.gpu.identity.name if member else testbed.runner.device.name)
                self._settings = tune_settings.among(testbed, listed.on(testbed.offer), goal, self._note)
            else:
                self._settings = tune_settings.choose(testbed, self._asked, self._wishes, best_mhz, goal, self._note)
            steers = Knob.CORE in self._settings.values and Knob.CORE not in self._wishes and not listed
            if steers and not best_mhz and not plan.calibration:
                self._note(UNCALIBRATED)
            space = self._settings.added_to(problem.domain).space()
            conditions = (member.gpu.identity.id, member.limit_w) if member else (needs.energy, testbed.limits_w)
            self._journal = self._open(tune_identity.of_problem(problem, data, testbed.runner.device, conditions))
            answers = self._answers(data)
            testbed.runner.load(data.arguments, answers, problem.tolerance)
            if not answers:
                self._note(UNVERIFIED)
            elif all(np.array_equal(data.arguments[name].ravel(), one.ravel()) for name, one in answers.items()):
                self._note(UNTELLING)
            most = min(len(space), (plan.most_trials or len(space)) * len(plan.approaches))
            self._progress = Progress(space, goal, most, self._say)
            self._say(f"Trying up to {most:,} of {len(space):,} configurations on {testbed.runner.device.name}.")
            found = search(space, self._measure, goal, plan)
            if testbed.custody:
                testbed.custody.note_heat()
        result = new_result(
            "tune",
            basis="measured",
            source=problem.domain.source,
            kernel=problem.kernel.code.name,
            device=testbed.runner.device.name,
            language=problem.language.value,
            verified=bool(answers),
            calibrated_mhz=best_mhz if steers else None,
            journal=self._journal_name,
            resumed_count=self._resumed,
            restored=testbed.restored,
            notes=self._note.said,
            **found.result,
        )
        return replace(found, result=result)

    def _kept_mhz(self, testbed: Testbed) -> float | None:
        identity = testbed.member and testbed.member.gpu.identity
        path = identity and not self._request.plan.calibration and calibrations.kept(identity.id, identity.name)
        try:
            return calibrations.read_best_mhz(path) if path else None
        except BadInput as error:
            self._note(f"The calibration that was kept is not used: {error}")
            return None

    def _open(self, problem_id: str) -> Journal:
        request, path = self._request, self._request.journal or state_folder("tuning") / f"{problem_id}.jsonl"
        self._journal_name: str | None = str(path)
        try:
            if not request.journal:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            self._note(f"This run cannot be resumed: {path.parent} cannot be made ({error.strerror}). Give --journal.")
            path, self._journal_name = Path(self._testbed.enter_context(TemporaryDirectory()), path.name), None
        journal = Journal(path, problem_id, (User.calling() if request.journal else User()).give)
        self._testbed.callback(journal.close)
        if request.fresh:
            journal.forget()
        if journal.foreign:
            self._note(f"{journal.name} also holds trials of another source, arguments or device, which are not used.")
        if journal.damaged:
            self._note(f"{journal.name} has lines that are cut short or damaged. Their trials are measured again.")
        return journal

    def _answers(self, data: Data) -> Mapping[str, Array]:
        reference, runner = self._problem.reference, self._testbed.runner
        if not reference:
            return data.answers
        try:
            runner.load(data.arguments, {}, None)
            reference = tune_identity.stamped(reference, self._problem.folder)
            runner.prepare(reference.variant(self._first, self._problem.domain.constants))
            return {**data.answers, **{name: runner.output(name) for name in data.outputs}}
        except Failed as failed:
            raise BadInput(f"the reference kernel failed ({failed.failure}): {failed}") from failed

    def _measure(self, config: Config) -> Outcome:
        problem, journal, setting = self._problem, self._journal, self._settings.of(config)
        try:
            variant = self._stamped.variant(config, problem.domain.constants)
        except Failed as failed:
            self._progress.report(config, failed.outcome, resumed=False)
            return failed.outcome
        macros = sorted((name, value) for name, value in config.items() if name not in KNOBS)
        trial = digest(macros, astuple(variant.geometry), astuple(setting))
        hung = f"{trial} in {self._request.access.timeout_s:g} s"  # it may end when given longer
        earlier = journal.get(trial) or journal.get(hung)
        if earlier and earlier.failure is Failure.SETTING:  # that was the GPU's state, and no fault of the variant
            earlier = None
        outcome = earlier or self._testbed.measure(variant, setting)
        if not earlier:
            journal.add(hung if outcome.failure is Failure.HANG else trial, config, outcome)
        self._resumed += bool(earlier)
        if not outcome.failure:
            outcome = with_metrics(outcome, problem.metrics, {**problem.domain.constants, **config})
        self._progress.report(config, outcome, resumed=bool(earlier))
        return outcome
