"""Find the period of a job's iterations in its power and utilisation. The method is in docs/internals/period.md."""

from wattsmith.progress.period.detection import Detection, detect, fold
from wattsmith.progress.period.folding import Folded
from wattsmith.progress.period.series import Series

__all__ = ["Detection", "Folded", "Series", "detect", "fold"]
