"""Score the period detector on recorded traces, beside the tallest FFT peak (ODPP's method).

python benchmarks/periods.py FOLDER [--window 60] [--stride 1]

FOLDER holds truth.csv and one CSV file for each trace.
"""

import argparse
import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wattsmith.progress.period import Series, detect

Channels = list[Series | None]
MARKS = {"right": "", "none": " (miss)", "close": " (close)", "false": " (false)"}
CLOSE = 0.05  # outside the truth's tolerance, and yet neither a multiple nor a harmonic


@dataclass(frozen=True)
class Trace:
    name: str
    channels: Channels  # power, utilisation and memory utilisation
    period_s: float | None  # None where the right answer is "none"
    tolerance: float
    active_s: tuple[float, float]

    def cut(self, from_s: float, to_s: float) -> Channels:
        return [series and series.between(from_s, to_s) for series in self.channels]

    def windows(self, width_s: float, stride_s: float) -> Iterator[Channels]:
        first_s, last_s = self.active_s
        for start_s in np.arange(first_s, last_s - width_s + 1e-9, stride_s):
            yield self.cut(start_s, start_s + width_s)

    def verdict(self, period_s: float | None) -> str:
        if period_s is None:
            return "right" if self.period_s is None else "none"
        error = abs(period_s / self.period_s - 1) if self.period_s else np.inf
        return "right" if error <= self.tolerance else "close" if error <= CLOSE else "false"


def read(folder: Path) -> list[Trace]:
    traces = []
    with (folder / "truth.csv").open() as file:
        for row in csv.DictReader(file):
            data = np.genfromtxt(folder / row["file"], delimiter=",", names=True)
            time_s = data["time_s"]
            channels: Channels = []
            for column, scale in (("power_w", 1), ("util_gpu_pct", 100), ("util_mem_pct", 100)):
                known = np.isfinite(data[column]) if column in data.dtype.names else None
                channels.append(None if known is None else Series(time_s[known], data[column][known] / scale))
            period_s = float(row["period_s"]) if row["resolvable"].startswith("yes") else None
            active_s = float(row["active_from_s"] or time_s[0]), float(row["active_to_s"] or time_s[-1])
            tolerance = float(row["tolerance_pct"] or 0) / 100
            traces.append(Trace(row["file"].removesuffix(".csv"), channels, period_s, tolerance, active_s))
    return traces


def tallest_peak(channels: Channels) -> float | None:
    """The tallest FFT peak of the mean of the channels, among periods that fit three times.

    ODPP takes power as a share of the limit. The traces do not give the limit, so the highest reading stands in.
    """
    power, *others = channels
    time_s = np.linspace(power.time_s[0], power.time_s[-1], len(power.time_s))
    signal = np.interp(time_s, power.time_s, power.values / power.values.max())
    signal += sum(np.interp(time_s, series.time_s, series.values) for series in others if series)
    if np.ptp(signal) == 0:
        return None
    line = 3 + np.abs(np.fft.rfft(signal - signal.mean()))[3:].argmax()
    return float(len(time_s) * (time_s[1] - time_s[0]) / line)


def table(*rows: list[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(row) + " |")
    print()


def score_traces(traces: list[Trace]) -> None:
    def show(period_s: float | None, verdict: str = "right") -> str:
        return (f"{period_s:.3f}" if period_s else "none") + MARKS[verdict]

    rows, right = [], np.zeros(3, int)
    for trace in traces:
        active = trace.cut(*trace.active_s)
        found = detect(*active)
        answers = found.period_s, detect(*trace.channels).period_s, tallest_peak(active)
        right += [trace.verdict(answer) == "right" for answer in answers]
        ours, whole, peak = (show(answer, trace.verdict(answer)) for answer in answers)
        rows.append([trace.name, show(trace.period_s), ours, f"{found.confidence:.2f}", whole, peak])
    ours, whole, peak = (f"{count} of {len(traces)}" for count in right)
    header = ["trace", "truth (s)", "Wattsmith", "confidence", "Wattsmith, whole file", "tallest FFT peak"]
    table(header, *rows, ["right", "", ours, "", whole, peak])


def score_windows(traces: list[Trace], width_s: float, stride_s: float) -> None:
    def show(counts: Counter[str]) -> str:
        return " / ".join(str(counts[verdict]) for verdict in MARKS)

    rows, all_ours, all_peak = [], Counter[str](), Counter[str]()
    for trace in traces:
        windows = list(trace.windows(width_s, stride_s))
        ours = Counter(trace.verdict(detect(*window).period_s) for window in windows)
        peak = Counter(trace.verdict(tallest_peak(window)) for window in windows)
        all_ours, all_peak = all_ours + ours, all_peak + peak
        if windows:
            rows.append([trace.name, show(ours), show(peak)])
    header = [
        f"{width_s:g} s windows, every {stride_s:g} s",
        "Wattsmith: right / none / close / false",
        "tallest FFT peak",
    ]
    table(header, *rows, ["all", show(all_ours), show(all_peak)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder with truth.csv and the traces")
    parser.add_argument("--window", type=float, nargs="+", default=[60.0], metavar="S", help="lengths of the windows")
    parser.add_argument("--stride", type=float, default=1.0, metavar="S", help="time from one window to the next")
    args = parser.parse_args()
    traces = read(args.folder)
    score_traces(traces)
    for width_s in args.window:
        score_windows(traces, width_s, args.stride)


if __name__ == "__main__":
    main()
