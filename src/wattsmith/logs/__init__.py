"""Read telemetry logs into one trace a GPU, and find the figures of a trace."""
