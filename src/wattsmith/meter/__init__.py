"""Sample sensors and integrate energy."""
