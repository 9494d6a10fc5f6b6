"""Errors, with one type for each remedy."""

from wattsmith.core.setting import Knob


class WattsmithError(Exception):
    """Its message is one line for the user: the cause, then what to do."""


class BadInput(WattsmithError, ValueError):
    """An argument or a file cannot be used."""


class Unavailable(WattsmithError):
    """There is no driver, or no such device."""


class Denied(WattsmithError):
    """The caller lacks the rights, or writes are switched off."""


class Unsupported(WattsmithError):
    """The device cannot do this, though it may do something else."""

    def __init__(self, message: str, knob: Knob | None = None) -> None:
        super().__init__(message)
        self.knob = knob


class DeviceLost(WattsmithError):
    """The device no longer answers."""


class Busy(WattsmithError):
    """Somebody else is in charge of the device."""


class KeeperGone(WattsmithError):
    """The keeper ended or stopped answering."""


class CannotStart(WattsmithError):
    """The job's command could not be run."""

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Terminated(BaseException):
    """Carries a signal's number. It unwinds a command that holds GPUs, so that it restores them without its keeper."""
