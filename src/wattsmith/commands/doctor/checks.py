"""One line of `doctor`'s findings."""

from typing import Any, Literal

Check = dict[str, Any]
State = Literal["ok", "limited", "missing", "failed"]


def check(subject: str, state: State, finding: str, remedy: str | None = None, **figures: object) -> Check:
    found: Check = {"subject": subject, "state": state, "finding": finding, "remedy": remedy}
    return found | {"figures": figures} if figures else found
