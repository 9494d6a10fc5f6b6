"""`sweep`: measure a command at one setting after another."""
