"""`model train`, `model evaluate`, `model explain` and `predict`."""
