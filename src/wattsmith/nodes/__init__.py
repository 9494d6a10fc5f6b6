"""How the wrappers of one job agree. Only `channel` and the helper that it starts touch a thread or a socket."""
