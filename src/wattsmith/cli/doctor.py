"""`wattsmith doctor`."""

from argparse import ArgumentParser, Namespace

from wattsmith.store.result import Result
from wattsmith.workflows.doctor import doctor


def add_options(parser: ArgumentParser) -> None:
    """It has none of its own."""


def perform(options: Namespace) -> tuple[Result, list[str]]:
    result = doctor()
    width = max(len(check["subject"]) for check in result["checks"])
    lines = []
    for check in result["checks"]:
        lines.append(f"{check['state']:8} {check['subject']:{width}}  {check['finding']}")
        if check["remedy"]:
            lines.append(f"{'':8} {'':{width}}  {check['remedy']}")
    return result, lines
