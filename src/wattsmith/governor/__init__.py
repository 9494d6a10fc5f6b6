"""The policy that decides the settings of a running job. It holds no clock, thread or device."""
