"""The sensors and knobs that every simulated GPU has, whatever runs on it."""

import math
import random
from abc import abstractmethod
from dataclasses import replace

from wattsmith.core.errors import Unsupported
from wattsmith.core.setting import AS_FOUND, SupportedSettings
from wattsmith.devices.base import Control, Gpu, Identity, Knobs, Status, Value
from wattsmith.sim.workload import SimCard

REFRESH_S = 0.1
POWER_NOISE = 0.01


class SimDevice(Gpu, Knobs):
    """Time passes only in `advance`. Its sensors refresh every 100 ms, and a setting takes a moment to hold."""

    def __init__(self, card: SimCard, seed: int) -> None:
        self.identity = Identity("GPU-simulated", card.name, "gpu", "GPU 0", REFRESH_S, REFRESH_S, simulated=True)
        self.now_s = self.energy_j = 0.0
        self.asked = self._active = AS_FOUND
        self.writes = 0
        self.blocked = False  # at a barrier with other GPUs, until the simulated cluster releases it
        self._card = card
        self._rng = random.Random(seed + 1)
        self._switch_s = math.inf
        self._refresh_s = self._rng.uniform(0, REFRESH_S)
        self._busy_s = 0.0
        self._refreshed = [(0.0, 0.0)] * 3  # energy and busy time at the last three refreshes

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @abstractmethod
    def _run(self, until_s: float) -> None:
        """Work until then at most, and add to the time, the energy and the busy time."""

    @abstractmethod
    def _on_switch(self) -> None:
        """Another setting is active."""

    def _on_refresh(self) -> None:
        pass

    def advance(self, seconds: float) -> None:
        until_s = self.now_s + seconds
        while not self.finished and self.now_s < until_s and not self.blocked:
            self._run(min(until_s, self._refresh_s, self._switch_s))
            if self.now_s >= self._switch_s:
                self._active, self._switch_s = self.asked, math.inf
                self._on_switch()
            if self.now_s >= self._refresh_s:
                self._refreshed = [*self._refreshed[1:], (self.energy_j, self._busy_s)]
                self._refresh_s += REFRESH_S
                self._on_refresh()

    def _utilisation(self) -> float:
        return round((self._refreshed[-1][1] - self._refreshed[0][1]) / (2 * REFRESH_S), 2)

    def counter_j(self) -> float | None:
        return 1e6 + self._refreshed[-1][0]

    def power_w(self) -> float | None:
        mean_w = (self._refreshed[-1][0] - self._refreshed[-2][0]) / REFRESH_S
        return max(mean_w, self._card.idle_w) * self._rng.gauss(1, POWER_NOISE)

    def status(self) -> Status:
        limit_w = self.asked.power_limit_w or (self._card.supported.power_limit_w or (None,))[0]
        return Status(power_limit_w=limit_w, enforced_limit_w=limit_w)

    def supported(self) -> SupportedSettings:
        return self._card.supported

    def read(self, control: Control) -> Value | None:
        limit_w = self.status().power_limit_w
        return (round(limit_w * 1000),) if control is Control.POWER_LIMIT and limit_w else None

    def write(self, control: Control, value: Value | None) -> None:
        if control not in (Control.CORE_LOCK, Control.MEMORY_LOCK, Control.POWER_LIMIT):
            raise Unsupported(f"a simulated GPU has no {control}")
        if control is Control.POWER_LIMIT:
            found_w = (self._card.supported.power_limit_w or (0, 0))[0]
            limit_w = value[0] / 1000 if value and value[0] < found_w * 1000 else None
            self.asked = replace(self.asked, power_limit_w=limit_w)
        elif control is Control.CORE_LOCK:
            self.asked = replace(self.asked, core_mhz=value[0] if value else None)
        else:
            self.asked = replace(self.asked, mem_mhz=value[0] if value else None)
        self.writes += 1
        self._switch_s = self.now_s + self._card.switch_s
