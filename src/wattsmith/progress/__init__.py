"""How fast a job is going."""
