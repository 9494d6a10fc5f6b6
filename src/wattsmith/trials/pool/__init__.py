"""The workers that a command hands its trials to: one on this machine, or one for each GPU of a Dask cluster."""
