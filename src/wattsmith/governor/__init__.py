"""Decide the settings of a running job. Start at governor.py, and see docs/internals/governor.md for the method."""
