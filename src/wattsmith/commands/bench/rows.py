"""A benchmark's figures as its result has them."""

from dataclasses import asdict

from wattsmith.core.outcome import Failed
from wattsmith.core.setting import Setting
from wattsmith.store.result import Result
from wattsmith.suite.base import Work
from wattsmith.suite.figures import Figure, Roofline, Rounds

FIGURES = ("time_s", "power_w", "energy_j", "edp_j_s", "operations_per_s", "operations_per_j", "roofline_pct")
OTHERS = ("bound", "settled", "sample_count", "achieved", "temperature_c", "upload_s", "download_s")


def _with_spreads(figures: dict[str, Figure | None]) -> Result:
    spreads = {key: None if not one or one.spread is None else 100 * one.spread for key, one in figures.items()}
    return {key: one and one.value for key, one in figures.items()} | {"spread_pct": spreads}


def of_device(idle: Rounds | None, roofline: Roofline | None) -> Result:
    return _with_spreads(
        {
            "idle_power_w": idle.power if idle else None,
            "peak_operations_per_s": roofline.operations_per_s if roofline else None,
            "peak_bytes_per_s": roofline.bytes_per_s if roofline else None,
        }
    )


def _blank(name: str, threads: int | None, setting: Setting, work: Work | None) -> Result:
    return {
        "program": name,
        "threads": threads,
        "setting": asdict(setting),
        "verified": False,
        "failure": None,
        "reason": None,
        "work": work and asdict(work),
        **_with_spreads(dict.fromkeys(FIGURES)),
        **dict.fromkeys(OTHERS),
    }


def failed(name: str, threads: int | None, setting: Setting, work: Work | None, error: Failed) -> Result:
    return _blank(name, threads, setting, work) | {"failure": error.failure.value, "reason": str(error)}


def measured(
    name: str, threads: int | None, setting: Setting, work: Work, rounds: Rounds, roofline: Roofline | None
) -> Result:
    time, energy, last = rounds.time, rounds.energy, rounds.outcomes[-1]
    bound, least = roofline.bound(work) if roofline else (None, None)
    figures = (
        *(time, rounds.power, energy, energy * time if energy else None),
        *(
            work.operations / time,
            work.operations / energy if energy else None,
            least * (100 / time) if least else None,
        ),
    )
    return (
        _blank(name, threads, setting, work)
        | _with_spreads(dict(zip(FIGURES, figures, strict=True)))
        | {
            "verified": True,
            "bound": bound,
            "settled": rounds.settled,
            "sample_count": len(rounds.times_s),
            "achieved": asdict(last.achieved),
            "temperature_c": last.temperature_c,
        }
    )
