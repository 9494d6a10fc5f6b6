"""Choose the settings of a sweep, and their order. Nothing here holds a clock, thread or device."""
