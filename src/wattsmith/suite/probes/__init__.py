"""Programs that measure a device's roofline."""
