"""`tune --replay`: search a space that was measured already."""

from dataclasses import replace

import numpy as np

from wattsmith.commands.tune.search import Found, Plan, entry, ratio, search
from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Config, Outcome
from wattsmith.core.setting import Knob
from wattsmith.store.result import new_result
from wattsmith.trials.settings import steered
from wattsmith.tuning.goal import Goal, Trial, of_columns
from wattsmith.tuning.problem import knobs_in
from wattsmith.tuning.recorded import Recorded, read_recorded
from wattsmith.tuning.space import Space

UNCLOSED = "The cache was not closed, so its tuning may have stopped early. It is read up to its last whole entry."


def goal_in(recorded: Recorded, objective: str | None, maximise: bool | None) -> Goal:
    columns = {name: None for outcome in recorded.outcomes for name in outcome.figures}
    goal = of_columns(objective or "time", maximise, columns)
    if all(goal.value(outcome) is None for outcome in recorded.outcomes):
        raise BadInput(f"{recorded.name} records no energy or power, which {goal.name} needs. Use --objective time.")
    return goal


def replay(source: str, plan: Plan) -> Found:
    recorded = read_recorded(source)
    goal = plan.limited(goal_in(recorded, plan.objective, plan.maximise))
    whole = recorded.space

    def look_up(config: Config) -> Outcome:
        return recorded.outcomes[whole.row(config)]

    found = search(_calibrated(recorded, plan.calibrated_mhz(), goal), look_up, goal, plan)
    everything = [Trial({"row": row}, outcome) for row, outcome in enumerate(recorded.outcomes)]
    optimum = goal.best(everything)
    assert optimum
    optimum = replace(optimum, config=whole.config(int(optimum.config["row"])))
    best = found.result["best"] and Trial(found.result["best"]["config"], look_up(found.result["best"]["config"]))
    result = new_result(
        "tune",
        basis="replayed",
        source=recorded.name,
        kernel=recorded.kernel,
        device=recorded.device,
        optimum=entry(optimum, goal) | {"ratio": ratio(goal, best, optimum)},
        notes=[UNCLOSED] * (not recorded.closed),
        **found.result,
    )
    return replace(found, result=result)


def _calibrated(recorded: Recorded, best_mhz: float | None, goal: Goal) -> Space:
    space = recorded.space
    if not best_mhz:
        return space
    if not (name := knobs_in(space.parameters).get(Knob.CORE)):
        raise BadInput(f"{recorded.name} has no core clock among its parameters. Leave out --calibration.")
    clocks = space.column(name).round()
    return space.where(np.isin(clocks, steered(best_mhz, np.unique(clocks).astype(int).tolist(), goal)))
