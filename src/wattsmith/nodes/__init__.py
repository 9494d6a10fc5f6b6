"""How the wrappers of one job agree. Only `post` and `courier` touch a clock, a thread or a socket."""
