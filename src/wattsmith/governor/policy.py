"""The old name of governor.py."""

from wattsmith.governor.governor import Governor

__all__ = ["Governor"]
