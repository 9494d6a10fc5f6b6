"""Find out whether a job serves requests, and read its metrics. Start at watcher.py."""
