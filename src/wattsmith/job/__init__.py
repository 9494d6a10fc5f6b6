"""Start a job as it would run alone, and count its steps."""
