"""Cut the energy of GPU work. The public names are `measure` and `step`; the rest is the `wattsmith` command."""

from wattsmith.core.version import VERSION as __version__
from wattsmith.job.step import step

TYPE_CHECKING = False  # importing `typing` would double the time that this import takes
if TYPE_CHECKING:
    from wattsmith.workflows.window import measure
else:

    def __getattr__(name):
        if name == "measure":
            from wattsmith.workflows.window import measure

            return measure
        raise AttributeError(f"module 'wattsmith' has no attribute {name!r}")


__all__ = ["__version__", "measure", "step"]
