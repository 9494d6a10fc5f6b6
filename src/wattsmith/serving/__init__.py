"""Decide the settings of an inference server. Start at governor.py. The method is in docs/internals/serving.md."""
