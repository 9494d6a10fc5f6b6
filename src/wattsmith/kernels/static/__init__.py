"""Count what a kernel does from its code, without running it."""
