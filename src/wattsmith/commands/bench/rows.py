"""A benchmark's figures as its result has them."""

from wattsmith.core.outcome import Failed
from wattsmith.core.setting import Setting
from wattsmith.results.base import setting_record
from wattsmith.results.bench import BenchRow, DevicePeaks
from wattsmith.suite.base import Work
from wattsmith.suite.figures import DeviceRoofline, Figure, Rounds


class _Spreads(dict[str, float | None]):
    def value(self, key: str, figure: Figure | None) -> float | None:
        """The figure's value. Its spread is kept here, in percent."""
        self[key] = 100 * figure.spread if figure and figure.spread is not None else None
        return figure.value if figure else None


def device_peaks(idle: Rounds | None, roofline: DeviceRoofline | None) -> DevicePeaks:
    spreads = _Spreads()
    return DevicePeaks(
        idle_power_w=spreads.value("idle_power_w", idle.power if idle else None),
        peak_operations_per_s=spreads.value("peak_operations_per_s", roofline.operations_per_s if roofline else None),
        peak_bytes_per_s=spreads.value("peak_bytes_per_s", roofline.bytes_per_s if roofline else None),
        spread_pct=dict(spreads),
    )


def bench_row(
    name: str,
    threads: int | None,
    setting: Setting,
    outcome: Rounds | Failed,
    work: Work | None = None,
    roofline: DeviceRoofline | None = None,
    transfers: tuple[float | None, float | None] = (None, None),
) -> BenchRow:
    rounds, failed = (outcome, None) if isinstance(outcome, Rounds) else (None, outcome)
    time, power, energy = (rounds.time, rounds.power, rounds.energy) if rounds else (None, None, None)
    bound, ideal = roofline.bound(work) if roofline and work else (None, None)
    spreads = _Spreads()
    return BenchRow(
        program=name,
        threads=threads,
        setting=setting_record(setting),
        verified=not failed,
        failure=failed.failure.value if failed else None,
        reason=str(failed) if failed else None,
        work={"operations": work.operations, "bytes": work.bytes, "kind": work.kind} if work else None,
        time_s=spreads.value("time_s", time),
        power_w=spreads.value("power_w", power),
        energy_j=spreads.value("energy_j", energy),
        edp_j_s=spreads.value("edp_j_s", energy * time if energy and time else None),
        operations_per_s=spreads.value("operations_per_s", work.operations / time if work and time else None),
        operations_per_j=spreads.value("operations_per_j", work.operations / energy if work and energy else None),
        roofline_pct=spreads.value("roofline_pct", ideal * (100 / time) if ideal and time else None),
        spread_pct=dict(spreads),
        bound=bound,
        settled=rounds.settled if rounds else None,
        sample_count=len(rounds.times_s) if rounds else None,
        achieved=setting_record(rounds.outcomes[-1].achieved) if rounds else None,
        temperature_c=rounds.outcomes[-1].temperature_c if rounds else None,
        upload_s=transfers[0],
        download_s=transfers[1],
    )
