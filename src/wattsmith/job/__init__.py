"""Start a job and hear its steps."""
