"""`run` and `measure`: wrap a job, or attach to one."""
