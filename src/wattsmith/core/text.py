"""Other people's text, made safe for one line of a terminal."""

from collections.abc import Sequence

STANDARD_INPUT = "-"


def shown(text: str, max_length: int = 100) -> str:
    """Shortened, and quoted with escapes if it has characters that do not print."""
    short = text if len(text) <= max_length else f"{text[:max_length]}..."
    return short if short.isprintable() else repr(short)


def excerpt(text: str, max_length: int = 80) -> str:
    """Shortened, with ? for each character that does not print."""
    return printable(text[:max_length]) + ("..." if len(text) > max_length else "")


def printable(text: str, replacement: str = "?") -> str:
    return text if text.isprintable() else "".join(char if char.isprintable() else replacement for char in text)


def listed(names: Sequence[str], max_count: int = 5) -> str:
    first = ", ".join(shown(name, 60) for name in names[:max_count])
    return first if len(names) <= max_count else f"{first} and {len(names) - max_count:,} more"


def source_name(source: str) -> str:
    """What a message calls a file that the user gave."""
    if source == STANDARD_INPUT:
        return "standard input"
    return source if source and source.isprintable() else repr(source)
