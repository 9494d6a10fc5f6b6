import pytest

from wattsmith.scraping.waiting import WaitTimer


def waited_share(work_s, gap_s, has_steps):
    timer = WaitTimer()
    for tick in range(1200):
        timer.add(tick / 2, asleep=tick / 2 % (work_s + gap_s) >= work_s, has_steps=has_steps)
    return timer.waited_s / 600


@pytest.mark.parametrize(
    ("work_s", "gap_s", "has_steps"), [(3, 17, False), (3, 17, True), (1, 2, False), (50, 10, False)]
)
def test_gaps_between_requests_are_waits(work_s, gap_s, has_steps):
    assert waited_share(work_s, gap_s, has_steps) == pytest.approx((gap_s - 0.5) / (work_s + gap_s), rel=0.1)


@pytest.mark.parametrize(("work_s", "gap_s", "has_steps"), [(70, 2, False), (100, 20, True), (0.5, 0.5, False)])
def test_a_training_jobs_pauses_are_not(work_s, gap_s, has_steps):
    assert waited_share(work_s, gap_s, has_steps) == 0
