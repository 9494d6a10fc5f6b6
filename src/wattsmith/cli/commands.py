"""The commands that wrap no job. Each module has `add_options`, and a `perform` that gives a result and its text."""

from wattsmith.cli import analyze, bench, calibrate, keeper, landscape, model, predict, recommend, report, tune

ON_FILES = {
    "recommend": (recommend, "find each workload's best setting in a sweep"),
    "model": (model, "train, evaluate or explain a model of a GPU, from sweeps"),
    "predict": (predict, "predict time and energy at every setting, from one measured row"),
    "tune": (tune, "search a kernel's parameters, with clocks and power limits, for time or energy"),
    "calibrate": (calibrate, "fit a GPU's power model, and find the clocks that are worth tuning"),
    "landscape": (landscape, "say how hard a recorded space is to tune"),
    "bench": (bench, "measure a device's speed and energy on sixteen verified programs"),
    "analyze": (analyze, "find the energy and the iteration period in a power log"),
    "report": (report, "draw results on one HTML page"),
    "keeper": (keeper, "let this machine's users steer their own GPUs without root, as a service"),
}
