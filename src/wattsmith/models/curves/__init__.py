"""Predict a workload's time and energy at every setting. Only `fitting` needs more than NumPy."""
