"""The arithmetic of energy."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattsmith.core import words
from wattsmith.core.setting import AS_FOUND
from wattsmith.devices.base import Identity
from wattsmith.meter.gauge import Gauge
from wattsmith.meter.timeline import MAX_POINTS, Timeline, TimelinePoint


class Scripted:
    identity = Identity("id", "name", "gpu", "GPU 0", 0.1)
    counter = power = rated = None

    def counter_j(self):
        return self.counter

    def rated_w(self):
        return self.rated

    def power_w(self):
        return self.power


def play(readings):
    """Each reading is (seconds since the last, counter, power)."""
    sensors, now_s, start = Scripted(), 0.0, None
    gauge = Gauge(sensors)
    for seconds, sensors.counter, sensors.power in readings:
        now_s += seconds
        gauge.sample(now_s)
        start = start or gauge.totals()
    return gauge.since(start)


@given(
    st.floats(10, 1000),
    st.lists(st.tuples(st.floats(0.1, 1), st.sampled_from(["both", "counter", "power", "restart"])), min_size=2),
)
def test_steady_power_comes_out_exact_whichever_readings_are_missed(power_w, ticks):
    readings, counter_j = [(0, 1e7, power_w)], 1e7
    for seconds, kind in ticks:
        counter_j += power_w * seconds
        if kind == "restart":  # which shows only as a fall from the last value that was read
            counter_j = min(reading[1] for reading in readings if reading[1] is not None) - 1
        readings.append((seconds, None if kind == "power" else counter_j, None if kind == "counter" else power_w))
    assert play(readings).mean_power_w == pytest.approx(power_w)


def test_zeros_are_missed_samples_and_not_zero_watts():
    assert play([(0.5, None, 100 * (tick % 3 != 1)) for tick in range(21)]).mean_power_w == pytest.approx(100)


def test_a_long_silence_is_not_papered_over():
    measurement = play([(0.5, None, 100 if tick < 20 or tick > 80 else None) for tick in range(100)])
    assert measurement.energy_j is None
    assert "were measured in" in measurement.note


def test_the_timeline_stays_bounded_and_keeps_the_energy():
    timeline, energy_j, last_s = Timeline(), 0.0, 0
    for second in range(1, 7 * 86400):
        if timeline.due(second):
            power_w = 100 + second % 77
            timeline.add(TimelinePoint(second, power_w, None, None, None, AS_FOUND, None))
            energy_j, last_s = energy_j + power_w * (second - last_s), second
    points = timeline.points
    assert MAX_POINTS / 2 <= len(points) < MAX_POINTS
    starts_s = [0] + [point.time_s for point in points[:-1]]
    assert sum(p.power_w * (p.time_s - s) for p, s in zip(points, starts_s, strict=True)) == pytest.approx(energy_j)


@given(st.floats(1e-9, 1e12))
def test_a_printed_figure_is_true_to_three_digits(value):
    assert float(words.figure(value).replace(",", "")) == pytest.approx(value, rel=0.005)


def test_a_counter_that_is_read_long_after_its_time_stamp_loses_no_energy():
    sensors = Scripted()
    sensors.power, sensors.rated, gauge, start = 200, 300, Gauge(sensors), None
    for stamp_s, read_s in [(0, 0), (0.5, 0.5), (1, 18), (18.5, 18.5), (19, 19)]:
        sensors.counter = 1e6 + 200 * read_s
        gauge.sample(stamp_s, lambda read_s=read_s: read_s)
        start = start or gauge.totals()
    assert (gauge.since(start).energy_j, gauge.since(start).note) == (pytest.approx(3800), None)
