"""The names of the ways of predicting a curve, which the command line needs before NumPy is loaded."""

METHODS = ("roofline", "neighbours", "forest", "boosting", "mean")

# From a kernel's source.
BALANCE, SVR = "balance", "svr"
CODES = {"ir": "LLVM IR", "ptx": "PTX"}
