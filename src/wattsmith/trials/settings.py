"""The clocks and power limits that are tuned beside the code."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from wattsmith.core.errors import Unsupported
from wattsmith.core.outcome import Config
from wattsmith.core.setting import Knob, Setting, SupportedSettings
from wattsmith.sweeping.space import NAMES as WORDS
from wattsmith.sweeping.space import Range, Wishes, value_of, wished
from wattsmith.trials.pool.base import Unfit
from wattsmith.trials.testbed import Testbed
from wattsmith.tuning import power
from wattsmith.tuning.expression import Expression
from wattsmith.tuning.goal import Goal
from wattsmith.tuning.problem import NAMES, Domain, knobs_in

USUAL_COUNT, FASTER_COUNT, MEMORY_COUNT = 10, 5, 4
USUAL_LOWEST = 0.45  # of the highest clock


@dataclass(frozen=True)
class Settings:
    values: Mapping[Knob, Sequence[int]]
    tops: Mapping[Knob, int]  # which hold nothing back, and so stand for "as found"
    only: Sequence[Setting] = ()  # the combinations to try, if not all

    def added_to(self, domain: Domain) -> Domain:
        names = NAMES | knobs_in(domain.parameters)
        parameters = {**domain.parameters, **{names[knob]: values for knob, values in self.values.items()}}
        constraints = list(domain.constraints)
        if {Knob.CORE, Knob.POWER} <= set(self.values):  # a limit works by lowering the clock
            text = " or ".join(f"{names[knob]} == {self.tops[knob]}" for knob in (Knob.CORE, Knob.POWER))
            constraints.append(Expression(text, parameters, "a clock or a limit"))
        if self.only and len(self.values) > 1:
            text = " or ".join(
                " and ".join(f"{names[knob]} == {value_of(one, knob) or top}" for knob, top in self.tops.items())
                for one in self.only
            )
            constraints.append(Expression(text, parameters, "the model's settings"))
        return replace(domain, parameters=parameters, constraints=constraints)

    def of(self, config: Config) -> Setting:
        asked = {knob: int(config[name]) for knob, name in knobs_in(config).items()}
        return _setting({knob: value for knob, value in asked.items() if value != self.tops[knob]})

    @property
    def every(self) -> list[Setting]:
        """From the one as found downwards."""
        columns = [
            [(NAMES[knob], value) for value in (self.tops[knob], *values[::-1])] for knob, values in self.values.items()
        ]
        settings = dict.fromkeys(self.of(dict(pairs)) for pairs in product(*columns))
        return [setting for setting in settings if not (setting.core_mhz and setting.power_limit_w)]

    def check_reach(self, reached: Setting) -> None:
        """Of another card than they were chosen on. A ceiling above what it reaches could raise its clock."""
        for knob, values in self.values.items():
            if (mhz := value_of(reached, knob)) and any(mhz < value < self.tops[knob] for value in values):
                raise Unfit(f"its {WORDS[knob]} reaches only {mhz} MHz, which is under some that are tried.")


def _setting(values: Mapping[Knob, int]) -> Setting:
    return Setting(*(values.get(knob) for knob in Knob))


def wishes_of(domain: Domain) -> dict[Knob, list[Range]]:
    return {
        knob: [Range(round(float(value)), round(float(value))) for value in domain.parameters[name]]
        for knob, name in knobs_in(domain.parameters).items()
    }


def steered(best_mhz: float, clocks: Sequence[int], goal: Goal) -> list[int]:
    """The clocks near the least energy, with the highest. A goal that minds time gets some between them too."""
    chosen, top = power.worth_tuning(best_mhz, clocks), max(clocks)
    if goal.name != "energy" or goal.max_slowdown is not None:
        chosen += power.spread(clocks, max(chosen), top, FASTER_COUNT)
    return sorted({*chosen, top})


def choose(
    testbed: Testbed,
    asked: Collection[Knob],
    wishes: Wishes,
    best_mhz: float | None,
    goal: Goal,
    note: Callable[[str], None],
) -> Settings:
    """With no knob asked for, the core clock, or else the power limit."""
    while True:
        supported = testbed.supported
        if lacking := sorted(set(asked) - supported.knobs):
            raise Unsupported(
                f"the {WORDS[lacking[0]]} of {testbed.runner.device.name} cannot be set. "
                "`wattsmith doctor` shows what it offers."
            )
        knobs = sorted(asked) or [knob for knob in (Knob.CORE, Knob.POWER) if knob in supported.knobs][:1]
        tops = {knob: _offered(supported, knob)[0] for knob in knobs}
        values = {}
        for knob in knobs:
            reached = value_of(testbed.reached, knob) or tops[knob]
            below = [value for value in _offered(supported, knob) if value < reached]  # a higher ceiling could raise it
            if knob in wishes:
                listed = [value or tops[knob] for value in wished(knob, _offered(supported, knob), wishes)]
                if any(reached < value < tops[knob] for value in listed):
                    note(f"The {WORDS[knob]} reaches only {reached} MHz by itself, so those above count as found.")
                chosen = [value if value in below else tops[knob] for value in listed]
                chosen += [tops[knob]] * ({Knob.CORE, Knob.POWER} <= set(knobs))
            else:
                usual = _usual(knob, [round(reached), *below], best_mhz, goal)
                chosen = [tops[knob], *(value for value in usual if value in below)]
            values[knob] = sorted(set(chosen))
        lowered = ({knob: value} for knob in knobs for value in [one for one in values[knob] if one < tops[knob]][-1:])
        if all(testbed.can_hold(_setting(one)) for one in lowered):
            return Settings(values, tops)


def among(testbed: Testbed, listed: Sequence[Setting], goal: Goal, note: Callable[[str], None]) -> Settings:
    """These clocks, which are on offer, and the setting as found."""
    wishes: dict[Knob, list[Range]] = {}
    for knob in (Knob.CORE, Knob.MEMORY):
        top, clocks = _offered(testbed.supported, knob)[:1], {round(value_of(one, knob) or 0) for one in listed} - {0}
        if knob is Knob.CORE or clocks - set(top):
            wishes[knob] = [Range(mhz, mhz) for mhz in (*top, *clocks)]
    chosen = choose(testbed, wishes, wishes, None, goal, note)
    held = (
        {knob: mhz for knob, values in chosen.values.items() for mhz in values if mhz == value_of(one, knob)}
        for one in listed
    )
    return replace(chosen, only=[Setting(), *map(_setting, held)])


def _offered(supported: SupportedSettings, knob: Knob) -> Sequence[int]:
    if knob is not Knob.POWER:
        return supported.core_mhz if knob is Knob.CORE else supported.mem_mhz
    assert supported.power_limit_w
    return range(math.ceil(supported.power_limit_w[0]), math.ceil(supported.power_limit_w[1]) - 1, -1)


def _usual(knob: Knob, offered: Sequence[int], best_mhz: float | None, goal: Goal) -> Sequence[int]:
    top = offered[0]
    if knob is Knob.MEMORY:
        return offered[:MEMORY_COUNT]
    if knob is Knob.POWER:
        return power.spread(offered, offered[-1], top, USUAL_COUNT)
    # Work that the core bounds keeps its limit down to this clock, and no further.
    edge = [min(mhz for mhz in offered if mhz * (1 + (goal.max_slowdown or 0)) >= top)]
    if best_mhz:
        return steered(best_mhz, offered, goal) + edge
    return power.spread(offered, USUAL_LOWEST * top, top, USUAL_COUNT) + edge
