"""`doctor`: what this machine can measure and set."""
