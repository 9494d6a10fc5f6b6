"""The real governor, keeper and meter on a simulated GPU, in virtual time."""

import math

from wattsmith.control.controller import Controller
from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.loop import FIRST_PAUSE_S
from wattsmith.control.monitor import Monitor
from wattsmith.control.options import ControlOptions
from wattsmith.control.policy import Policy
from wattsmith.control.sources import ProgressSource
from wattsmith.control.workload_policy import WorkloadPolicy
from wattsmith.core.notes import Notes
from wattsmith.core.observation import Demand, Progress
from wattsmith.core.serving import ServerOptions
from wattsmith.core.setting import Knob
from wattsmith.keeper.journal import Changes
from wattsmith.keeper.keeper import Keeper
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.scraping.scraper import EVERY_S
from wattsmith.scraping.waiting import WaitTimer
from wattsmith.scraping.watcher import AFTER_TICK_S
from wattsmith.serving.params import DEFAULTS, ServingParams
from wattsmith.sim.device import SimDevice
from wattsmith.sim.gpu import SimGpu
from wattsmith.sim.server import SimServer
from wattsmith.store.profile_cache import ProfileCache


class _NoJournal:
    """A simulated GPU ends with its process, so there is never anything to replay."""

    def require_lasting(self) -> None:
        pass

    def load(self) -> Changes:
        return {}

    def save(self, changes: Changes) -> None:
        pass

    def close(self) -> None:
        pass


def keeper_of(gpu: SimDevice) -> Keeper:
    return Keeper(lambda _: gpu, lambda _: _NoJournal(), list)


class SimulatedSteps:
    def __init__(self, gpu: SimGpu) -> None:
        self._gpu = gpu
        self._signal: str | None = None

    def poll(self, now_s: float) -> Progress:
        if step_events := self._gpu.take_step_events():
            self._signal = "step"
        return Progress(step_events, self._signal)


class SimulatedMetrics:
    """A simulated server as `ServerWatcher` would see it. Its metrics stop after `until_s`."""

    def __init__(self, server: SimServer, until_s: float = math.inf) -> None:
        self.due_s = 0.0
        self._server, self._until_s, self._waits = server, until_s, WaitTimer()

    def poll(self, now_s: float) -> Progress:
        self._waits.add(now_s, self._server.activity().idle, has_steps=False)
        has_metrics, intervals = now_s < self._until_s, []
        if now_s >= self.due_s - 1e-9:
            self.due_s, intervals = now_s + EVERY_S[0], [self._server.scrape()] if has_metrics else []
        engine = "Simulated" if self._until_s else None
        return Progress(demand=Demand(intervals, engine, has_metrics, is_server=True, waited_s=self._waits.waited_s))


def controller_of(gpu: SimGpu, policy: Policy, note: Notes, knobs: frozenset[Knob] | None = None) -> Controller:
    return _controller(gpu, policy, SimulatedSteps(gpu), note, knobs)


def _controller(
    gpu: SimDevice, policy: Policy, source: ProgressSource, note: Notes, knobs: frozenset[Knob] | None
) -> Controller:
    monitor = Monitor([gpu], [], gpu.now_s, note)
    leases = GpuLeases(monitor.gpus, keeper_of(gpu), knobs, note, lambda: gpu.now_s)
    return Controller(monitor, leases, policy, source, lambda: gpu.now_s)


def run_to_end(gpu: SimGpu, controller: Controller) -> None:
    with controller:
        gpu.advance(FIRST_PAUSE_S)
        while not gpu.finished:
            gpu.advance(controller.tick(gpu.now_s))
        controller.monitor.count(SimulatedSteps(gpu).poll(gpu.now_s))


def simulate(gpu: SimGpu, options: ControlOptions, cache: ProfileCache | None = None) -> Controller:
    """Govern the GPU's job to its end."""
    note = Notes()
    policy = GovernorPolicy(options, note, cache)
    controller = controller_of(gpu, policy, note, options.knobs)
    run_to_end(gpu, controller)
    if controller.switches:
        policy.save_profiles()
    return controller


def simulate_server(
    server: SimServer,
    options: ControlOptions,
    asked: ServerOptions,
    metrics_until_s: float = math.inf,
    params: ServingParams = DEFAULTS,
) -> Controller:
    """Govern the server until it has served all its requests. A scrape brings the next tick forward."""
    note, metrics = Notes(), SimulatedMetrics(server, metrics_until_s)
    policy = WorkloadPolicy(GovernorPolicy(options, note), options.objective, asked, note, params)
    with _controller(server, policy, metrics, note, options.knobs) as controller:
        server.advance(FIRST_PAUSE_S)
        while not server.finished:
            pause_s = controller.tick(server.now_s)
            server.advance(min(pause_s, max(metrics.due_s - server.now_s, AFTER_TICK_S)))
    return controller
