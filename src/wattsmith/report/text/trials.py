"""What the texts of `tune`, `bench`, `calibrate` and their like share."""

from wattsmith.core.text import shown
from wattsmith.results.trials import SuiteResult


def paragraphs(*parts: list[str]) -> list[str]:
    """Those that have lines, with an empty line between them."""
    return [line for part in parts if part for line in ("", *part)][1:]


def device_text(result: SuiteResult) -> str:
    return f"{shown(result['device'])}, by {result['backend']}; measured at size {result['size']}"


def as_argument(path: str) -> str:
    """So that it is not taken for an option."""
    return f"./{path}" if path.startswith("-") else path
