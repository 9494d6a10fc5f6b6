"""The real governor, keeper and meter on a simulated GPU, in virtual time."""

from wattsmith.control.controller import Controller
from wattsmith.control.governor_policy import GovernorPolicy
from wattsmith.control.loop import FIRST_PAUSE_S
from wattsmith.control.monitor import Monitor
from wattsmith.control.options import ControlOptions
from wattsmith.control.policy import Policy
from wattsmith.core.notes import Notes
from wattsmith.core.observation import Progress
from wattsmith.core.setting import Knob
from wattsmith.keeper.journal import Changes
from wattsmith.keeper.keeper import Keeper
from wattsmith.leases.gpu_leases import GpuLeases
from wattsmith.sim.gpu import SimGpu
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


def keeper_of(gpu: SimGpu) -> Keeper:
    return Keeper(lambda _: gpu, lambda _: _NoJournal(), list)


class SimulatedSteps:
    def __init__(self, gpu: SimGpu) -> None:
        self._gpu = gpu
        self._signal: str | None = None

    def poll(self, now_s: float) -> Progress:
        if step_events := self._gpu.take_step_events():
            self._signal = "step"
        return Progress(step_events, self._signal)


def controller_of(gpu: SimGpu, policy: Policy, note: Notes, knobs: frozenset[Knob] | None = None) -> Controller:
    monitor = Monitor([gpu], [], gpu.now_s, note)
    leases = GpuLeases(monitor.gpus, keeper_of(gpu), knobs, note, lambda: gpu.now_s)
    return Controller(monitor, leases, policy, SimulatedSteps(gpu), lambda: gpu.now_s)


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
