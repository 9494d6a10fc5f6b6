import pytest

from tests.support import faulting


@pytest.mark.parametrize("seed", range(len(faulting.COMMANDS)))
def test_a_run_that_is_killed_or_faulted_at_a_random_moment_keeps_its_promises(machine, seed):
    assert faulting.play(machine, seed).fault in faulting.FAULTS and machine.as_found
