"""`demo`: the real governor on a simulated training job."""

from wattsmith.control import summary
from wattsmith.control.options import ControlOptions
from wattsmith.control.simulation import simulate
from wattsmith.meter.bill import Tariff, bill
from wattsmith.results.base import header
from wattsmith.results.run import DemoResult
from wattsmith.sim.gpu import SimGpu
from wattsmith.sim.workload import TRAINING_CARD, SimWorkload, training_curve
from wattsmith.store.result import masked

SECONDS = 600.0


def demo(options: ControlOptions, tariff: Tariff, seed: int) -> DemoResult:
    """Its first half waits mostly on memory and its second more on the core, so there is a phase to follow."""
    workload = SimWorkload((training_curve(0.45, 280), training_curve(0.7, 360)), SECONDS)
    gpu = SimGpu(TRAINING_CARD, workload, seed)
    controller = simulate(gpu, options)
    monitor = controller.monitor
    steering = summary.governed(monitor, controller, options.objective)
    summary.warn(monitor, controller)
    result = DemoResult(
        **header("demo"),
        simulated=True,
        signal="step",
        true_saved_pct=100 * gpu.true_saving(options.objective.host_w),
        true_slowdown_pct=100 * gpu.true_slowdown,
        **steering,
        **bill(summary.devices(monitor), monitor.duration_s, monitor.steps, tariff),
        notes=monitor.note.said,
        timeline=summary.timeline_records(monitor.timeline),
    )
    return masked(result)
