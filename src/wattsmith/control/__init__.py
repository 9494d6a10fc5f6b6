"""The control loop: sample the GPUs, ask a policy for a setting, and apply it."""
