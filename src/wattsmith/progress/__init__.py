"""How fast a job is going, from its step events or from its GPU's telemetry. signals.py lists the signals."""
