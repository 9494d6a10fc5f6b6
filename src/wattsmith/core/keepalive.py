"""The keeper restores a GPU whose client goes silent, since a stopped client no longer keeps the budget."""

KEEPALIVE_S = 2.0  # between a client's requests
KEEPALIVE_TIMEOUT_S = 15.0  # without one, until the keeper restores the GPU
