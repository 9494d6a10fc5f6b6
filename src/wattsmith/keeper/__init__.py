"""The only code that writes to a device, and the only code that needs root."""
