"""What the numerical code shares."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

Z_90 = 1.645  # half the width of a 90% interval, in standard deviations
