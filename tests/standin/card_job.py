"""A job on the first stand-in GPU that it can see. Each card is slower than the one before by a given share."""

import ctypes
import os
import sys
import time

import wattsmith

card = int(os.environ.get("CUDA_VISIBLE_DEVICES", "0").removeprefix("GPU-")[0])
seconds, slower = map(float, sys.argv[1:])
library, began = ctypes.CDLL("libnvidia-ml.so.1"), time.monotonic()
while time.monotonic() - began < seconds:
    library.standin_step(1 << card, ctypes.c_double(0.05 * (1 + slower * card)))
    wattsmith.step()
print("done on card", card)
