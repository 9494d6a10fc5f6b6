"""The commands that work on files. Each module has `add_options`, and a `perform` that gives a result and its text."""

from wattsmith.cli import analyze, model, predict, recommend, report

ON_FILES = {
    "recommend": (recommend, "find each workload's best setting in a sweep"),
    "model": (model, "train, evaluate or explain a model of a GPU, from sweeps"),
    "predict": (predict, "predict time and energy at every setting, from one measured row"),
    "analyze": (analyze, "find the energy and the iteration period in a power log"),
    "report": (report, "draw results on one HTML page"),
}
