"""`sweep`: measure a command at one setting after another."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from operator import methodcaller
from signal import Signals
from statistics import fmean
from time import gmtime, strftime

from wattsmith.commands.sweep import span, summary
from wattsmith.commands.sweep.runs import Stopped
from wattsmith.commands.sweep.scope import Held, Request, Scope
from wattsmith.commands.sweep.worker import Place, Run, SweepStation, Warmed
from wattsmith.core import words
from wattsmith.core.digest import command_digest
from wattsmith.core.errors import Unsupported
from wattsmith.core.masking import mask, mask_command
from wattsmith.core.notes import Notes
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.text import shown
from wattsmith.job.lines import compile_pattern
from wattsmith.job.ranks import beyond_reach
from wattsmith.store.appending import Appender
from wattsmith.store.result import Result, new_result
from wattsmith.store.sweep_writer import SweepWriter, digest_of
from wattsmith.sweeping import planner
from wattsmith.trials.normalise import CardRows, open_file
from wattsmith.trials.pool.base import Card, Errand, Interrupted, Pool, Unfit, Wanted
from wattsmith.trials.pool.choose import pool_of


def sweep(request: Request, say: Callable[[str], None]) -> tuple[int, Result]:
    """Returns 0, the exit status of a job that failed, or minus the signal that ended the job or the sweep."""
    if request.progress_regex is not None:
        compile_pattern(request.progress_regex)
    if reason := beyond_reach(request.command, os.environ):
        advice = reason.replace("wattsmith run", "wattsmith sweep")
        raise Unsupported(f"a sweep must see the whole job, and {advice}")
    file, has_cards = open_file(request.output, bool(request.cluster))
    with closing(file):
        writer = _writer(request, file)
        if file.dropped:
            say(f"Row {file.dropped} was cut short when a sweep was stopped, and is measured again.")
        return _Sweep(request, writer, CardRows(writer, has_cards), say).run()


def _writer(request: Request, file: Appender) -> SweepWriter:
    """A weak password could be guessed against the digest. But commands that differ in a setting must differ in it."""
    unmasked = command_digest(*request.command, request.progress_regex)
    if digest_of(file, request.workload) == unmasked:  # it has no secret, or an earlier release began it
        return SweepWriter(file, request.workload, mask(request.app or request.workload), unmasked)
    command = command_digest(*mask_command(request.command, certain_only=True), request.progress_regex)
    return SweepWriter(file, mask(request.workload), mask(request.app or request.workload), command)


class _Sweep:
    def __init__(self, request: Request, writer: SweepWriter, rows: CardRows, say: Callable[[str], None]) -> None:
        self._request, self._writer, self._rows, self._say = request, writer, rows, say
        self._scope = Scope(request, writer)
        self._note = Notes(say)
        self._runs_s: list[float] = []
        self._running: dict[Card[Warmed], Setting] = {}
        self._earlier = len(writer.trials)

    def run(self) -> tuple[int, Result]:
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
        return status or 125 * (not pool.restored), new_result(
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
            restored=pool.restored,
            trials=len(self._scope.valid),
            new_trials=sum(not trial.problem for trial in writer.trials[self._earlier :]),
            suspect_trials=len(writer.trials) - len(self._scope.valid),
            settings=summary.settings(self._scope.valid),
            **pool.summary(),
            notes=self._note.said,
        )

    def _pool(self) -> Pool[Warmed]:
        request, held = self._request, Held.of(self._writer)
        if request.cluster:
            station = SweepStation(request, held, Place.of(request.command), None)
        else:
            station = SweepStation(request, held, None, self._say)
        wanted = Wanted(min(held.gpus, default=None), exact=True)
        return pool_of(station, request.cluster, wanted, self._say, self._note)

    def _measure(self, pool: Pool[Warmed]) -> None:
        if self._request.cluster:
            self._say(f"Each card warms up {shown(self._request.workload)} with a run that is not recorded.")
        cards = pool.open()
        first = cards[0].facts
        if not first.conditions:
            self._say(f"{self._scope.name} holds all that was asked for, so nothing was run.")
            return
        self._runs_s = [first.run_s]
        where = first.labels if len(cards) == 1 else f"any of {len(cards)} cards"
        outlook = summary.outlook(self._scope.left(self._allowed(cards[0])), self._runs_s, len(cards))
        self._say(f"A trial runs {span.ENDS[first.conditions.span]}, on {where}. {outlook}")
        pool.run(self._take)

    def _allowed(self, card: Card[Warmed]) -> list[Setting]:
        return self._scope.allowed(card.facts.supported, card.facts.reached)

    def _take(self, card: Card[Warmed]) -> Errand | None:
        scope, allowed = self._scope, self._allowed(card)
        if self._request.writes and not allowed and all(trial.setting == AS_FOUND for trial in scope.valid):
            raise Unfit(card.facts.no_setting)
        is_new = self._rows.needs_default(card)
        setting = planner.next_setting(
            scope.plan, card.facts.supported, allowed, scope.valid, [*self._running.values()]
        )
        if is_new and scope.left(allowed):  # even with none for it now, since another card may be lost
            setting = AS_FOUND
        if setting is None:
            return None
        if not (is_new and scope.valid):
            self._running[card] = setting
        forget = partial(self._forget, card)
        return Errand(words.setting(asdict(setting)), methodcaller("run", setting), partial(self._add, card), forget)

    def _forget(self, card: Card[Warmed]) -> None:
        self._running.pop(card, None)

    def _add(self, card: Card[Warmed], run: Run) -> None:
        cards = len(self._running)
        self._forget(card)
        card.facts, trial = replace(card.facts, supported=run.supported), run.trial
        if not trial:
            return
        if done := trial.steps:  # a job that stops by the clock does less work when it is slower
            usual = next((one.steps for one in self._writer.trials if one.steps), None) or max(round(done), 1)
            trial = replace(trial, time_s=trial.time_s * usual / done, steps=usual)
        assert card.facts.conditions
        written = self._rows.add(card, card.facts.gpu_id, trial, card.facts.conditions)
        self._runs_s.append(run.took_s)
        valid = self._scope.valid
        if not written:
            time_s = fmean(one.time_s for one in valid if one.setting == AS_FOUND)
            self._say(f"As found, {card.facts.gpu_id} takes {trial.time_s / time_s:.3f} times the file's default.")
        elif written.problem:
            self._note(summary.doubt(written))
        else:
            left, name = self._scope.left(self._allowed(card)), words.setting(asdict(written.setting))
            figures, outlook = summary.figures(written, valid), summary.outlook(left, self._runs_s, cards)
            self._say(f"[{len(valid)}/{len(valid) + left}] {name}: {figures}. {outlook}".rstrip())
