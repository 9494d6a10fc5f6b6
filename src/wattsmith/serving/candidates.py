"""The settings among which a server's governor chooses."""

import math

import numpy as np

from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.serving.params import ServingParams


class Candidates:
    """Core clocks where they are on offer, and power limits otherwise. The first is as found, and the rest fall."""

    def __init__(self, supported: SupportedSettings, found_mhz: int | None, params: ServingParams) -> None:
        """`found_mhz` is the highest clock that the GPUs reach by themselves."""
        self.by_limit = not supported.core_mhz
        top, values = 1.0, list[int]()
        if supported.core_mhz:
            top, values = found_mhz or supported.core_mhz[0], list(supported.core_mhz)
        elif supported.power_limit_w:
            top, lowest = supported.power_limit_w
            values = list(range(math.floor(top), math.ceil(lowest) - 1, -1))
        self.settings, log_ratios = [AS_FOUND], [0.0]
        spacing, growth = params.choice.spacing
        for value in values:
            if log_ratios[-1] * (1 + growth) + spacing <= math.log(top / value) <= params.model.knots[-1]:
                self.settings.append(Setting(power_limit_w=value) if self.by_limit else Setting(value))
                log_ratios.append(math.log(top / value))
        self.log_ratios = np.array(log_ratios)

    def __len__(self) -> int:
        return len(self.settings)
