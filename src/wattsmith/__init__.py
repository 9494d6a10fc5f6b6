"""Cut the energy of GPU work. The public names are `measure`, `step` and `tune`; the rest is the command."""

from wattsmith.core.version import VERSION as __version__
from wattsmith.job.step import step

TYPE_CHECKING = False  # importing `typing` would double the time that this import takes
if TYPE_CHECKING:
    from wattsmith.commands.measure import measure
    from wattsmith.commands.tune.api import tune
else:

    def __getattr__(name):
        if name == "measure":
            from wattsmith.commands.measure import measure

            return measure
        if name == "tune":
            from wattsmith.commands.tune.api import tune

            return tune
        raise AttributeError(f"module 'wattsmith' has no attribute {name!r}")


__all__ = ["__version__", "measure", "step", "tune"]
