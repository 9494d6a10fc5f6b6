import pytest

from tests.support import faulting

STOPPED_AT_A_SWITCH = 560


@pytest.mark.parametrize("seed", [*range(len(faulting.COMMANDS)), STOPPED_AT_A_SWITCH])
def test_a_run_that_is_killed_or_faulted_at_a_random_moment_keeps_its_promises(machine, seed):
    assert faulting.play(machine, seed).fault in faulting.FAULTS and machine.as_found
