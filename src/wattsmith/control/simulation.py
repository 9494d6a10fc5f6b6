"""The real governor, keeper and meter on a simulated GPU, in virtual time."""

from wattsmith.control.controller import Steering
from wattsmith.control.monitor import Session
from wattsmith.keeper.journal import Changes
from wattsmith.keeper.keeper import Keeper
from wattsmith.leases.gpu_state import Rules
from wattsmith.sim.gpu import SimGpu
from wattsmith.store.profile_cache import Memory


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


def simulate(gpu: SimGpu, rules: Rules, memory: Memory | None = None) -> Session:
    """Govern the GPU's job to its end."""

    def clock() -> float:
        return gpu.now_s

    session = Session([gpu], [], gpu.now_s)
    session.steering = Steering(session.members, keeper_of(gpu), rules, session.owner, session.note, memory, clock)
    pause_s = 0.1
    while True:
        gpu.advance(pause_s)
        if gpu.finished:
            session.count(gpu.take_marks())
            session.finish(gpu.now_s)
            session.steering.remember()
            return session
        pause_s = session.tick(gpu.now_s, gpu.take_marks())
