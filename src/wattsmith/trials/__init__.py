"""Measure a workload at one setting after another, on this machine's GPUs or a cluster's."""
