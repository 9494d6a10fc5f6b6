"""The cards that a command hands its trials to: this machine's own, or one of each worker of a Dask cluster."""
