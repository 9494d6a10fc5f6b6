"""The names of the ways of predicting a curve, which the command line needs before NumPy is loaded."""

METHODS = ("roofline", "neighbours", "forest", "boosting", "mean")
