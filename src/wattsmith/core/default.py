"""Which row of a workload the others are compared with."""

from wattsmith.core.errors import BadInput
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.sweep import Point, Sweep, Workload


def default_point(sweep: Sweep, workload: Workload, default: Setting | None) -> Point:
    """The row at `default`. Without one, the row as found, or else the highest setting of the file."""
    if default is None:
        points = [point for other in sweep.workloads for point in other.points]
        found = [point for point in workload.points if point.setting == AS_FOUND]
        highest = max((point.setting for point in points), key=_height)
        matches = found or [point for point in workload.points if point.setting == highest]
    else:
        matches = [
            point
            for point in workload.points
            if point.place.core_mhz == default.core_mhz and default.mem_mhz in (None, point.place.mem_mhz)
        ]
    if not matches:
        raise BadInput(f"{sweep.name} has no row of {workload.name} at the default setting.")
    return max(matches, key=lambda point: _height(point.place))


def _height(setting: Setting) -> tuple[float, float, float]:
    return setting.core_mhz or 0, setting.mem_mhz or 0, setting.power_limit_w or 0
