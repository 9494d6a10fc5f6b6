"""A simulated GPU and job, in virtual time."""
