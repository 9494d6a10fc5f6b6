"""Count steps in a job's output."""

import re

from wattsmith.core.errors import BadInput

TQDM = r"(?<![\d./])(\d+)(?:/\d+|[A-Za-z]+) \[\d+:\d\d"  # with a total, or without
MAX_LINE = 2000  # only the start of a longer one is read
_BREAKS = re.compile(r"[\r\n]")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = re.compile(r"[0-9]{1,15}")


def compile_pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(TQDM if text == "tqdm" else text)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(f"--progress-regex is not a regular expression ({error}). Try 'step (\\d+)'.") from error
    if pattern.search(""):
        raise BadInput("--progress-regex matches even an empty line. Make it match a step, as 'step (\\d+)' does.")
    return pattern


class StepCounter:
    """With a group, the pattern captures the step's number. Without one, each matching line is a step."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._unfinished_line = ""
        self._counted = False  # whether the unfinished line has been counted
        self._last: int | None = None
        self._before_fall: int | None = None

    def feed(self, text: str) -> int:
        """The steps that this much more output shows."""
        *lines, rest = _BREAKS.split(self._unfinished_line + text)
        steps = 0
        for line in lines:
            if not self._counted and (match := self._search(line)):
                steps += self._steps(match)
            self._counted = False
        self._unfinished_line = rest[:MAX_LINE]
        # A progress bar ends its line only when it is next drawn. A match that reaches the end may yet grow.
        match = None if self._counted else self._search(self._unfinished_line)
        if match and match.end() < len(match.string):
            self._counted = True
            steps += self._steps(match)
        return steps

    def _search(self, line: str) -> re.Match[str] | None:
        return self._pattern.search(_ESCAPES.sub("", line[:MAX_LINE])) if line else None

    def _steps(self, match: re.Match[str]) -> int:
        digits = (match[1] or "").strip().replace(",", "").replace("_", "") if self._pattern.groups else ""
        if not _NUMBER.fullmatch(digits):
            return 1
        number, last = int(digits), self._last
        self._last = number
        if last is None:
            return min(number, 1)
        if number < last:  # a new epoch, an outer bar or a slower rank: the next number tells which
            self._before_fall = max(last, self._before_fall or 0)
            return 0
        if number == last:
            return 0
        before, self._before_fall = self._before_fall, None
        if before is None:
            return number - last
        return number - before if number >= before else number - last + min(last, 1)
