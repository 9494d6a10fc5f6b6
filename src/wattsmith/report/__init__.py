"""Draw results on one page."""
