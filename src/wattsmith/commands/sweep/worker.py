"""A sweep's worker: warm the job up, and run it at one setting after another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from time import monotonic, sleep

from wattsmith.commands.sweep import fixed_time, same_work
from wattsmith.commands.sweep.folder import WorkingFolder
from wattsmith.commands.sweep.runs import JobFailed, JobRunner, wait_for_orphans
from wattsmith.commands.sweep.scope import FileSnapshot, SweepRequest, SweepScope
from wattsmith.commands.sweep.span import STEADY_S, check_length, choose_span, left_out, timed_share, window_of
from wattsmith.core import words
from wattsmith.core.errors import BadInput, Unavailable
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.core.text import shown
from wattsmith.core.trial import Candidate, Params, Span, SweepTrial
from wattsmith.devices.discover import discover
from wattsmith.keeper.client import connect_keeper
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.leases.gpu_state import GpuState, Owner
from wattsmith.store.digest import command_digest
from wattsmith.store.sweep_writer import CONFLICT_REMEDY, Conditions
from wattsmith.trials import gpus
from wattsmith.trials.gpus import SWITCH_S, NoKeeper, settled_states
from wattsmith.trials.normalise import GpuScale
from wattsmith.trials.pool.base import Note, WorkerHandle
from wattsmith.trials.recording import Recording
from wattsmith.trials.trial import length_s, measure

ORPHAN_S = 120.0  # on top of a few trials' time
WARM_READINGS = 15
PROBE_RUNS = 2  # of the warm-up's length, after which a job has shown that it slows
MAX_PAUSED = 3  # runs in a row


@dataclass(frozen=True)
class SweepWorkerInfo:
    """What the warm-up showed. There was none if the file holds all that was asked for."""

    conditions: Conditions | None = None
    gpu_id: str = ""
    labels: str = ""
    supported: SupportedSettings = SupportedSettings()
    reached: Setting = AS_FOUND
    limit_w: float | None = None
    run_s: float = 0.0
    no_setting: str = ""  # what to say, should none be left

    @property
    def must_match(self) -> Mapping[str, object]:
        return {
            "span": self.conditions and self.conditions.span,
            "power limit in watts": self.limit_w and round(self.limit_w),
            "choice of knobs": ", ".join(sorted(self.supported.knobs)) or "none",
        }


SweepHandle = WorkerHandle[SweepWorkerInfo]


@dataclass(frozen=True)
class JobRun:
    trial: SweepTrial | None  # None if it must be run again. Its `steps` are as counted
    supported: SupportedSettings  # without any knob that the driver has refused
    took_s: float
    failure: str | None = None  # how the job failed, where it was allowed to


class SweepWorker:
    """`folder` is for a cluster, and `say` for the machine where the command was given."""

    def __init__(
        self, request: SweepRequest, snapshot: FileSnapshot, folder: WorkingFolder | None, say: Note | None
    ) -> None:
        self._request, self._snapshot, self._folder, self._say = request, snapshot, folder, say or _say_nothing
        self._scope = SweepScope(request, snapshot)
        self._tag = command_digest(str(request.output.resolve()))
        self._leases: GpuLeases | None = None
        self._checked: list[GpuState] = []  # the GPUs that have been checked against the file
        self._paused = 0
        self._trials = list(self._scope.valid)
        self._work_is_fixed = request.span is not None  # as far as can be told, or as the user has said

    def open(self, note: Note) -> SweepWorkerInfo:
        self._note, request = note, self._request
        if self._folder:
            self._folder.enter()
        gpus = self._find_gpus()
        if self._scope.is_finished(gpus):
            return SweepWorkerInfo()
        self._scope.check_before_run(gpus)
        keeper = connect_keeper(request.sudo) if request.writes else NoKeeper()
        self._leases = leases = GpuLeases(gpus, keeper, request.options.knobs, note)
        self._runner = JobRunner(request.command, request.progress_regex, self._tag, note)
        leases.recover()
        info = self._warm_up(leases)
        self._require_same_work(leases, info)
        return info

    def close(self) -> bool:
        if not self._leases:
            return True
        gpus.note_heat(self._leases, self._note)
        self._leases.release()
        return not self._leases.unrestored

    def run(self, candidate: Candidate, may_fail: bool) -> JobRun:
        leases = self._leases
        assert leases
        began_s, trial, failure = monotonic(), None, None
        try:
            trial = self._run_at(leases, candidate)
        except JobFailed as error:
            if not may_fail:
                raise
            failure = str(error)
        except BadInput as error:
            raise BadInput(f"with {words.params(candidate.params)}, {error}") if candidate.params else error from None
        took_s = monotonic() - began_s
        if trial and not (trial.problem or self._work_is_fixed):
            self._require_fixed_work(leases, trial)
        return JobRun(trial, leases.supported or SupportedSettings(), took_s, failure)

    def _run_at(self, leases: GpuLeases, candidate: Candidate, for_s: float = math.inf) -> SweepTrial | None:
        before, setting = leases.setting, candidate.setting
        self._runner.check()
        gpus.wait_until_free(leases)
        if not leases.apply(setting, confirm=True):
            return None
        if setting != before:
            sleep(SWITCH_S)
        return self._trial(leases, candidate.params, for_s)

    def _require_same_work(self, leases: GpuLeases, info: SweepWorkerInfo) -> None:
        """Before a row is added to those of an earlier sweep. If its default rows were deleted, another will do."""
        scope, scales = self._scope, self._snapshot.scales
        settings, measured = (
            [AS_FOUND, *scope.allowed(info.supported, info.reached)],
            {one.candidate for one in scope.valid},
        )
        if not (
            shared := next(
                (Candidate(*one) for one in product(settings, scope.plan.combinations) if one in measured), None
            )
        ):
            return
        stored, name = [trial for trial in scope.valid if trial.candidate == shared], words.setting(*shared)
        scale = GpuScale() if scales is None else scales.get(info.gpu_id)
        self._say(f"Checking that the job's work is as before, with a run that is not recorded: {name}.")
        checks: list[SweepTrial] = []
        while len(checks) < same_work.MAX_CHECKS:
            if trial := self._run_at(leases, shared):
                checks.append(scale.trial(trial) if scale else trial)
                if not (differs := same_work.difference(stored, checks, self._span, other_card=not scale)):
                    return
            elif not self._paused:
                raise BadInput(
                    f"the driver refuses {name}, so the rows of {scope.name} cannot be checked. {CONFLICT_REMEDY}"
                )
        raise BadInput(
            f"the job {differs} in {scope.name} ({name}), so its work or the machine has changed. {CONFLICT_REMEDY}"
        )

    def _require_fixed_work(self, leases: GpuLeases, trial: SweepTrial) -> None:
        """Before a trial is recorded that may have done less work than the one as found."""
        self._trials.append(trial)
        if self._span is Span.STEPS:  # they measure the work, but only of runs with the same parameters
            found, refusal = fixed_time.as_found(self._trials, self._request.default.params), fixed_time.PARAMS_REFUSAL
            in_doubt = found and fixed_time.fits_more_steps(found, trial)
        else:
            found, refusal = fixed_time.as_found(self._trials, trial.params), fixed_time.REFUSAL
            # A setting outside the user's lists is tried only for a strong sign.
            slower = fixed_time.NO_SLOWER if self._request.requested else fixed_time.SLOWER
            in_doubt = found and trial.setting != AS_FOUND and not fixed_time.seems_fixed(found, self._trials, slower)
        if found and in_doubt and (setting := fixed_time.probe_setting(leases.supported or SupportedSettings(), found)):
            self._say(f"Checking that the job's work is fixed, with a run at {words.setting(setting)}.")
            probe = self._run_at(
                leases, Candidate(setting, found.params), PROBE_RUNS * max(self._warm_up_s, found.time_s)
            )
            if probe and fixed_time.stops_by_the_clock(found, probe):
                clocks = {"mhz": probe.achieved.core_mhz, "found_mhz": found.achieved.core_mhz}
                raise BadInput(refusal.format(**clocks, span=self._span))
            self._work_is_fixed = probe is not None

    def _find_gpus(self) -> list[GpuState]:
        machine = discover()
        if not machine.gpus:
            raise Unavailable(f"there is no GPU to sweep: {machine.no_gpu}")
        if self._folder:  # the jobs on this machine's other GPUs must not be taken for orphans
            self._tag = command_digest(self._tag, machine.gpus[0].identity.id)
        longest_s = max((trial.time_s for trial in self._snapshot.trials), default=0)
        just_freed = wait_for_orphans(self._tag, ORPHAN_S + 3 * longest_s, self._say) or bool(longest_s)
        return settled_states(machine.gpus, self._request.writes, just_freed)

    def _warm_up(self, leases: GpuLeases) -> SweepWorkerInfo:
        def on_tick(recording: Recording, owner: Owner, has_steps: bool) -> None:
            gpus.warm_up(leases, recording, owner, has_steps, self._note)
            if leases.leased and leases.supported is None:
                leases.choose_knobs()
            if leases.supported is not None and self._checked != leases.leased and _has_warmed_up(leases, recording):
                self._check(leases)

        request, earlier = self._request, self._snapshot.conditions
        resumed = (
            f" {self._scope.name} has {len(self._scope.valid)} of its trials already." if self._scope.valid else ""
        )
        self._say(f"Warming up {shown(request.workload)} with a run that is not recorded.{resumed}")
        recording, steps = self._runner.run(request.default.params, leases.gpus, on_tick, leases.release)
        self._warm_up_s, tracks = recording.now_s - recording.began_s, gpus.tracks(leases, recording)
        if not tracks:
            raise BadInput(
                "the job was not seen at work on a free GPU. It must start its GPU processes itself, "
                f"and keep them busy for {STEADY_S:g} s or so."
            )
        span = self._span = (earlier and earlier.span) or request.span or choose_span(recording, tracks, steps)
        window = window_of(span, recording, tracks, steps)
        check_length(span, length_s(window, left_out(span, recording, tracks, window)), tracks[0], self._note)
        measure(recording, tracks, window, AS_FOUND, AS_FOUND, self._note)  # a GPU with no sensor fails here
        if leases.supported is None:
            leases.choose_knobs(last_chance=True)
        if self._checked != leases.leased:
            self._check(leases)
        first, identity = leases.leased[0], leases.leased[0].device.identity
        if earlier and earlier.gpu_count != len(tracks):
            raise BadInput(
                f"the job worked on {len(tracks)} GPUs, and on {earlier.gpu_count} before. {CONFLICT_REMEDY}"
            )
        if request.progress_regex is not None and steps.signal != "regex":
            self._note("--progress-regex matched nothing in the job's output.")
        return SweepWorkerInfo(
            Conditions(identity.name, len(tracks), span, identity.simulated),
            identity.id,
            ", ".join(gpu.label for gpu in leases.leased),
            leases.supported or SupportedSettings(),
            leases.reached,
            first.limit_w,
            self._warm_up_s + SWITCH_S,
            self._scope.no_setting(first),
        )

    def _check(self, leases: GpuLeases) -> None:
        """Check the job's GPUs against the file. Their first write comes now, so that a refusal comes early."""
        scope, self._checked = self._scope, list(leases.leased)
        scope.check_gpus(leases.leased)
        scope.explain(leases.supported or SupportedSettings(), leases.reached, self._note)
        while self._request.writes:
            allowed = scope.allowed(leases.supported or SupportedSettings(), leases.reached)
            scope.check_any(allowed, leases.leased[0])
            if leases.apply(allowed[0]):
                break
        leases.apply(AS_FOUND)

    def _trial(self, leases: GpuLeases, params: Params, for_s: float) -> SweepTrial | None:
        """After `for_s`, the run goes on at the settings as found."""

        def on_tick(recording: Recording, owner: Owner, has_steps: bool) -> None:
            gpus.watch(leases, recording, owner)
            if params and (others := leases.newly_used(owner, has_steps)):
                raise BadInput(f"the job also works on {others[0].label}. Sweep each number of GPUs by itself.")
            if recording.now_s - recording.began_s > for_s:
                leases.apply(AS_FOUND)

        setting = leases.setting
        recording, steps = self._runner.run(params, leases.gpus if params else leases.leased, on_tick, leases.release)
        gpus.watch(leases, recording, lambda _: None)
        leases.apply(setting, confirm=True)  # raises if the keeper has gone, or somebody has changed the GPU
        self._paused = self._paused + 1 if recording.paused else 0
        if self._paused >= MAX_PAUSED:
            raise Unavailable("the machine stalled in one run after another. Run again when it is less busy.")
        if self._paused:
            self._note("The sweep was paused during a run, which is not recorded and is run again.")
            return None
        tracks = gpus.tracks(leases, recording)
        window = window_of(self._span, recording, tracks, steps)
        for track in tracks:
            if not any(track.at_work(now) for _, now in track.activities):
                raise BadInput(
                    f"the job left {track.gpu.label} idle this time. Fix its GPUs with CUDA_VISIBLE_DEVICES."
                )
        waits = left_out(self._span, recording, tracks, window)
        if params != self._request.default.params:  # the warm-up has checked those
            check_length(self._span, length_s(window, waits), tracks[0], _say_nothing)
        trial = replace(measure(recording, tracks, window, setting, leases.reached, self._note, waits), params=params)
        if not (self._span is Span.STEPS and steps.first and steps.last):
            return trial
        if params:
            whole_s = trial.time_s / timed_share(recording, tracks, steps, window)
            return replace(trial, time_s=whole_s, steps=steps.last[1])
        return replace(trial, steps=steps.last[1] - steps.first[1])


def _has_warmed_up(leases: GpuLeases, recording: Recording) -> bool:
    """By then the job has opened its other GPUs too, and has shown the clocks that it reaches."""
    busy = ([now for _, now in track.activities if track.at_work(now)] for track in gpus.tracks(leases, recording))
    return all(len(activities) >= WARM_READINGS for activities in busy)


def _say_nothing(line: str) -> None:
    """Not a lambda, which could not be sent to a cluster."""
