"""`report`: read results, and total those of jobs."""
