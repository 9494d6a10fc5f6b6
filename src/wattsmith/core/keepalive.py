"""A setting stands only while its client is heard from, since a client that is stopped no longer keeps the budget."""

REMINDER_S = 2.0  # between a client's requests
SILENCE_S = 15.0  # without one, until the keeper restores the GPU
