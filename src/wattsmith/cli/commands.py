"""The commands that work on files. Each module has `add_options`, and a `perform` that gives a result and its text."""

from wattsmith.cli import analyze, report

ON_FILES = {
    "analyze": (analyze, "find the energy and the iteration period in a power log"),
    "report": (report, "draw results on one HTML page"),
}
