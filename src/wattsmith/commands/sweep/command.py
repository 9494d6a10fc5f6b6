"""`sweep`: measure a command at one setting after another."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from signal import Signals
from statistics import fmean
from time import gmtime, strftime

from wattsmith.commands.sweep import span, summary
from wattsmith.commands.sweep.folder import WorkingFolder
from wattsmith.commands.sweep.runs import Stopped, substituted
from wattsmith.commands.sweep.scope import FileSnapshot, SweepRequest, SweepScope
from wattsmith.commands.sweep.worker import JobRun, SweepHandle, SweepWorker, SweepWorkerInfo
from wattsmith.core import words
from wattsmith.core.errors import Unsupported
from wattsmith.core.masking import mask, mask_command
from wattsmith.core.notes import Notes
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.text import shown
from wattsmith.core.trial import Candidate, combinations
from wattsmith.job.lines import compile_pattern
from wattsmith.job.ranks import beyond_reach
from wattsmith.results.base import header
from wattsmith.results.goal import goal_keys
from wattsmith.results.sweep import SweepResult
from wattsmith.store.appending import Appender
from wattsmith.store.digest import command_digest
from wattsmith.store.result import masked
from wattsmith.store.sweep_writer import CONFLICT_REMEDY, SweepWriter, digest_of, param_headings
from wattsmith.sweeping import planner
from wattsmith.trials.normalise import ScaledWriter, open_file
from wattsmith.trials.pool.base import DeviceFilter, Interrupted, MethodCall, Pool, Task, Unfit
from wattsmith.trials.pool.choose import pool_of
from wattsmith.trials.progress import Eta

EXIT_NOT_RESTORED = 125


def sweep(request: SweepRequest, say: Callable[[str], None]) -> tuple[int, SweepResult]:
    """Returns 0, the exit status of a job that failed, or minus the signal that ended the job or the sweep."""
    if request.progress_regex is not None:
        compile_pattern(request.progress_regex)
    if reason := next(filter(None, (beyond_reach(command, os.environ) for command in _commands(request))), None):
        advice = reason.replace("wattsmith run", "wattsmith sweep")
        raise Unsupported(f"a sweep must see the whole job, and {advice}")
    file, scaled = open_file(request.output, bool(request.cluster), param_headings(request.lists))
    with closing(file):
        writer = _writer(request, file)
        if file.dropped:
            say(f"Row {file.dropped} was cut short when a sweep was stopped, and is measured again.")
        return _Sweep(request, ScaledWriter(writer, scaled), say).run()


def _commands(request: SweepRequest) -> list[list[str]]:
    return [substituted(request.command, params) for params in combinations(request.lists)]


def _writer(request: SweepRequest, file: Appender) -> SweepWriter:
    """Known secrets are left out of the digest, which a weak one could be guessed from. All else must count."""
    besides = [request.progress_regex, *sorted(request.default.params)]
    workload, digest = request.workload, command_digest(*request.command, *besides)
    if digest_of(file, workload) != digest:  # else it has no secret, or an earlier release began it
        workload, digest = mask(workload), command_digest(*mask_command(request.command, certain_only=True), *besides)
    remedy = (
        f"Each --param must begin with the value that it did. Otherwise: {CONFLICT_REMEDY}"
        if request.lists
        else CONFLICT_REMEDY
    )
    return SweepWriter(file, workload, mask(request.app or request.workload), digest, remedy, request.lists)


class _Sweep:
    def __init__(self, request: SweepRequest, rows: ScaledWriter, say: Callable[[str], None]) -> None:
        self._request, self._writer, self._rows, self._say = request, rows.writer, rows, say
        self._scope = SweepScope(request, rows.writer)
        self._note = Notes(say)
        self._eta = Eta()
        self._running: dict[SweepHandle, Candidate] = {}
        self._earlier = len(rows.writer.trials)

    def run(self) -> tuple[int, SweepResult]:
        request, writer = self._request, self._writer
        started, status, pool = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime()), 0, self._pool()
        with closing(pool):
            try:
                self._measure(pool)
            except Stopped as stop:
                self._note(str(stop))
                status = stop.status
            except Interrupted as stop:
                self._note(f"{Signals(stop.number).name} has stopped the sweep.")
                status = -stop.number
        conditions = writer.conditions
        result = SweepResult(
            **header("sweep"),
            simulated=bool(conditions and conditions.simulated),
            command=list(request.command),
            host=os.uname().nodename,
            started=started,
            exit_status=status if status >= 0 else 128 - status,
            file=str(request.output),
            workload=writer.workload,
            app=writer.app,
            gpu=conditions.gpu if conditions else None,
            gpu_count=conditions.gpu_count if conditions else None,
            span=conditions.span.value if conditions else None,
            **goal_keys(request.options.objective),
            host_w=request.options.objective.host_w,
            finished=not status,
            restored=pool.restored,
            trials=len(self._scope.valid),
            new_trials=sum(not trial.problem for trial in writer.trials[self._earlier :]),
            suspect_trials=len(writer.trials) - len(self._scope.valid),
            settings=summary.settings(self._scope.valid, request.default),
            failed_params=[dict(params) for params in writer.failed],
            **pool.result_keys(),
            notes=self._note.said,
        )
        return status or (0 if pool.restored else EXIT_NOT_RESTORED), masked(result)

    def _pool(self) -> Pool[SweepWorker, SweepWorkerInfo]:
        request, snapshot = self._request, FileSnapshot.of(self._rows)
        if request.cluster:
            worker = SweepWorker(request, snapshot, WorkingFolder.of(_commands(request)), None)
        else:
            worker = SweepWorker(request, snapshot, None, self._say)
        wanted = DeviceFilter(min(snapshot.gpus, default=None), exact=True)
        return pool_of(worker, request.cluster, wanted, self._say, self._note)

    def _measure(self, pool: Pool[SweepWorker, SweepWorkerInfo]) -> None:
        if self._request.cluster:
            self._say(f"Each card warms up {shown(self._request.workload)} with a run that is not recorded.")
        workers = pool.open()
        first = workers[0].info
        if not first.conditions:
            self._say(f"{self._scope.name} holds all that was asked for, so nothing was run.")
            return
        self._eta.add(first.run_s)
        where = first.labels if len(workers) == 1 else f"any of {len(workers)} cards"
        outlook = summary.outlook(self._scope.left(self._allowed(workers[0])), self._eta, len(workers))
        self._say(f"A trial runs {span.ENDS[first.conditions.span]}, on {where}. {outlook}")
        pool.run(self._next_task)

    def _allowed(self, worker: SweepHandle) -> list[Setting]:
        return self._scope.allowed(worker.info.supported, worker.info.reached)

    def _next_task(self, worker: SweepHandle) -> Task[SweepWorker] | None:
        scope, allowed = self._scope, self._allowed(worker)
        if self._request.writes and not allowed and all(trial.setting == AS_FOUND for trial in scope.valid):
            raise Unfit(worker.info.no_setting)
        needs_reference = self._rows.needs_reference(worker)
        candidate = planner.next_candidate(
            scope.plan, worker.info.supported, allowed, scope.valid, [*self._running.values()]
        )
        if needs_reference and scope.left(allowed):  # even with none for it now, since another worker may be lost
            candidate = self._request.default
        if candidate is None:
            return None
        if not (needs_reference and scope.valid):
            self._running[worker] = candidate
        # Parameters that have never worked may not fit this GPU, as a batch that is too large does not.
        may_fail = candidate.params not in {self._request.default.params, *(trial.params for trial in scope.valid)}
        call, done = MethodCall(SweepWorker.run, candidate, may_fail), partial(self._add, worker, candidate)
        return Task(words.setting(*candidate), call, done, partial(self._forget, worker))

    def _forget(self, worker: SweepHandle) -> None:
        self._running.pop(worker, None)

    def _add(self, worker: SweepHandle, candidate: Candidate, run: JobRun) -> None:
        workers = len(self._running)
        self._forget(worker)
        worker.info, trial = replace(worker.info, supported=run.supported), run.trial
        assert worker.info.conditions
        if run.failure:
            self._writer.append_failure(candidate.params, worker.info.conditions)
            self._note(f"{run.failure} The sweep goes on without {words.params(candidate.params)}.")
        if not trial:
            return
        if done := trial.steps:  # a job that stops by the clock does less work when it is slower
            alike = (one.steps for one in self._writer.trials if one.params == trial.params)
            usual = next(filter(None, alike), max(round(done), 1))
            trial = replace(trial, time_s=trial.time_s * usual / done, steps=usual)
        written = self._rows.add(worker, worker.info.gpu_id, trial, worker.info.conditions)
        self._eta.add(run.took_s)
        valid = self._scope.valid
        if not written:
            time_s = fmean(one.time_s for one in valid if one.candidate == candidate)
            self._say(f"As found, {worker.info.gpu_id} takes {trial.time_s / time_s:.3f} times the file's default.")
        elif written.problem:
            self._note(summary.why_suspect(written))
        else:
            left, name = self._scope.left(self._allowed(worker)), words.setting(*candidate)
            figures, outlook = (
                summary.figures(written, valid, self._request.default),
                summary.outlook(left, self._eta, workers),
            )
            self._say(f"[{len(valid)}/{len(valid) + left}] {name}: {figures}. {outlook}".rstrip())
