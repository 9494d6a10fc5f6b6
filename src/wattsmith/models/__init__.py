"""Predict curves from counters, and explain power."""
