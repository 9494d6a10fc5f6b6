"""`sweep`: measure a command at one setting after another."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from time import gmtime, monotonic, sleep, strftime

from wattsmith.core import words
from wattsmith.core.errors import BadInput, Unavailable, Unsupported
from wattsmith.core.notes import Notes
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.core.sweep import shown
from wattsmith.core.trial import Span
from wattsmith.devices.discover import discover
from wattsmith.job.lines import compile_pattern
from wattsmith.job.ranks import beyond_reach
from wattsmith.job.user import User
from wattsmith.keeper.client import KeeperClient
from wattsmith.store.appending import Appender
from wattsmith.store.result import Result, new_result
from wattsmith.store.sweep_writer import ANOTHER, HEADINGS, Conditions, SweepWriter
from wattsmith.sweeping import planner
from wattsmith.workflows import sweep_span, sweep_summary
from wattsmith.workflows.crew import Member, Owner
from wattsmith.workflows.custody import SWITCH_S, Custody, NoKeeper, look_at
from wattsmith.workflows.recording import Recording
from wattsmith.workflows.sweep_runs import Runner, Stopped, digest, wait_for_orphans
from wattsmith.workflows.sweep_scope import Request, Scope
from wattsmith.workflows.trial import measure

ORPHAN_S = 120.0  # on top of a few trials' time
MOST_PAUSED = 3  # runs in a row


def sweep(request: Request, say: Callable[[str], None]) -> tuple[int, Result]:
    """Returns 0, the exit status of a job that failed, or minus the signal that ended the job or the sweep."""
    if request.progress_regex is not None:
        compile_pattern(request.progress_regex)
    if reason := beyond_reach(request.command, os.environ):
        advice = reason.replace("wattsmith run", "wattsmith sweep")
        raise Unsupported(f"a sweep must see the whole job, and {advice}")
    with closing(Appender(request.output, HEADINGS, User.calling().give)) as file:
        command = digest(*request.command, request.progress_regex)
        writer = SweepWriter(file, request.workload, request.app or request.workload, command)
        if file.dropped:
            say(f"Row {file.dropped} was cut short when a sweep was stopped, and is measured again.")
        return _Sweep(request, writer, say).run()


class _Sweep:
    def __init__(self, request: Request, writer: SweepWriter, say: Callable[[str], None]) -> None:
        self._request, self._writer, self._say = request, writer, say
        self._scope = Scope(request, writer)
        self._tag = digest(str(request.output.resolve()))
        self._note = Notes(say)
        self._runs_s: list[float] = []
        self._paused = 0
        self._earlier = len(writer.trials)

    def run(self) -> tuple[int, Result]:
        request, writer = self._request, self._writer
        started, status, restored = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), 0, True
        members = self._look()
        if self._scope.is_finished(members):
            self._say(f"{self._scope.name} holds all that was asked for, so nothing was run.")
        else:
            self._scope.check_at_rest(members)
            keeper = KeeperClient(request.sudo) if request.writes else NoKeeper()
            custody = Custody(members, keeper, request.rules, self._note)
            try:
                self._measure(custody, Runner(request.command, request.progress_regex, self._tag, self._note))
            except Stopped as stop:
                self._note(str(stop))
                status = stop.status
            finally:
                custody.release()
            restored = not custody.unrestored
        conditions = writer.conditions
        return status or 125 * (not restored), new_result(
            "sweep",
            simulated=bool(conditions and conditions.simulated),
            command=list(request.command),
            host=os.uname().nodename,
            started=started,
            exit_status=status if status >= 0 else 128 - status,
            file=str(request.output),
            workload=writer.workload,
            app=writer.app,
            gpu=conditions and conditions.gpu,
            gpu_count=conditions and conditions.gpu_count,
            span=conditions and conditions.span.value,
            objective=request.rules.objective.metric.value,
            max_slowdown_pct=round(100 * request.rules.objective.max_slowdown, 9),
            finished=not status,
            restored=restored,
            trials=len(self._scope.valid),
            new_trials=sum(not trial.problem for trial in writer.trials[self._earlier :]),
            suspect_trials=len(writer.trials) - len(self._scope.valid),
            settings=sweep_summary.settings(self._scope.valid),
            notes=self._note.said,
        )

    def _look(self) -> list[Member]:
        machine = discover()
        if not machine.gpus:
            raise Unavailable(f"there is no GPU to sweep: {machine.no_gpu}")
        longest_s = max((trial.time_s for trial in self._writer.trials), default=0)
        just_freed = wait_for_orphans(self._tag, ORPHAN_S + 3 * longest_s, self._say) or bool(longest_s)
        return look_at(machine.gpus, self._request.writes and self._request.rules.knobs is None, just_freed)

    def _measure(self, custody: Custody, runner: Runner) -> None:
        custody.recover()
        conditions = self._warm_up(custody, runner)
        while custody.offer:
            allowed = self._allowed(custody)
            if all(trial.setting == AS_FOUND for trial in self._scope.valid):
                self._scope.check_any(allowed, custody.crew[0])
            setting = planner.next_setting(self._scope.plan, custody.offer, allowed, self._scope.valid)
            if setting is None:
                break
            began_s, before = monotonic(), custody.setting
            runner.check()
            custody.wait_until_free()
            if custody.hold(setting):
                sleep(SWITCH_S * (setting != before))
                self._try(custody, runner, conditions, allowed, began_s)
        custody.note_heat()

    def _warm_up(self, custody: Custody, runner: Runner) -> Conditions:
        def learn(recording: Recording, owner: Owner, has_marks: bool) -> None:
            custody.learn(recording, owner, has_marks)
            if custody.offer is None and custody.seen_enough:
                self._begin(custody, recording)

        request, earlier = self._request, self._writer.conditions
        resumed = f" {self._scope.name} has {len(self._scope.valid)} of its trials already." * bool(self._scope.valid)
        self._say(f"Warming up {shown(request.workload)} with a run that is not recorded.{resumed}")
        recording, steps = runner.run(custody.members, learn, custody.release)
        tracks = custody.tracks(recording)
        if not tracks:
            raise BadInput(
                "the job was not seen at work on a free GPU. It must start its GPU processes itself, "
                f"and keep them busy for {sweep_span.STEADY_S:g} s or so."
            )
        span = (earlier and earlier.span) or request.span or sweep_span.choose(recording, tracks, steps)
        window = sweep_span.window_of(span, recording, tracks, steps)
        sweep_span.judge(span, window, recording, tracks, self._note)
        measure(recording, tracks, window, AS_FOUND, AS_FOUND, self._note)  # a GPU with no sensor fails here
        if custody.offer is None:
            self._begin(custody, recording)
        identity = custody.crew[0].gpu.identity
        if earlier and earlier.gpu_count != len(tracks):
            raise BadInput(f"the job worked on {len(tracks)} GPUs, and on {earlier.gpu_count} before. {ANOTHER}")
        if request.progress_regex is not None and steps.signal != "regex":
            self._note("--progress-regex matched nothing in the job's output.")
        self._runs_s = [recording.now_s - recording.began_s + SWITCH_S]
        left = self._scope.left(self._allowed(custody))
        self._say(
            f"A trial runs {sweep_span.ENDS[span]}, on {', '.join(member.label for member in custody.crew)}. "
            f"{sweep_summary.outlook(left, self._runs_s)}"
        )
        return Conditions(identity.name, len(tracks), span, identity.simulated)

    def _begin(self, custody: Custody, recording: Recording) -> None:
        """Check the job's GPUs against the file. Their first write comes now, so that a refusal comes early."""
        scope = self._scope
        scope.check_crew(custody.crew)
        scope.explain(custody.vet(recording), custody.reached, self._note)
        while self._request.writes:
            allowed = self._allowed(custody)
            scope.check_any(allowed, custody.crew[0])
            if custody.hold(allowed[0]):
                break
        custody.hold(AS_FOUND)

    def _allowed(self, custody: Custody) -> list[Setting]:
        return self._scope.allowed(custody.offer or Offer(), custody.reached)

    def _try(
        self, custody: Custody, runner: Runner, conditions: Conditions, allowed: Sequence[Setting], began_s: float
    ) -> None:
        setting, writer = custody.setting, self._writer
        recording, steps = runner.run(custody.crew, lambda seen, owner, _: custody.tend(seen, owner), custody.release)
        custody.tend(recording, lambda _: None)
        custody.hold(setting)  # it fails if the keeper has gone, or if somebody has changed the GPU meanwhile
        self._paused = self._paused + 1 if recording.paused else 0
        if self._paused >= MOST_PAUSED:
            raise Unavailable("the machine stalled in one run after another. Run again when it is less busy.")
        if self._paused:
            self._note("The sweep was paused during a run, which is not recorded and is run again.")
            return
        window = sweep_span.window_of(conditions.span, recording, recording.tracks, steps)
        for track in recording.tracks:
            if not any(track.at_work(now) for _, now in track.activities):
                raise BadInput(
                    f"the job left {track.member.label} idle this time. Fix its GPUs with CUDA_VISIBLE_DEVICES."
                )
        trial = measure(recording, recording.tracks, window, setting, custody.reached, self._note)
        if conditions.span is Span.STEPS and steps.first and steps.last:
            # A job that stops by the clock does less work when it is slower.
            done = steps.last[1] - steps.first[1]
            usual = next((earlier.steps for earlier in writer.trials if earlier.steps), None) or max(round(done), 1)
            trial = replace(trial, time_s=trial.time_s * usual / done, steps=usual)
        writer.append(trial, conditions)
        self._runs_s.append(monotonic() - began_s)
        if trial.problem:
            self._note(sweep_summary.doubt(trial))
            return
        left = self._scope.left(allowed)
        number, name = len(self._scope.valid), words.setting(asdict(setting))
        figures = sweep_summary.figures(trial, self._scope.valid)
        self._say(f"[{number}/{number + left}] {name}: {figures}. {sweep_summary.outlook(left, self._runs_s)}".rstrip())
