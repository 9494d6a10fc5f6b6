"""Hold GPUs for one command: who uses each, which knobs are safe, and whether a setting took effect."""
