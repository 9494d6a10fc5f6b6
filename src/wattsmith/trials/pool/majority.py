"""Let the first workers decide by majority what all must share."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from time import monotonic

MIN_TIMEOUT_S = 10.0


class MajorityVote:
    """The commonest value wins, so that one odd GPU does not shut out the rest. Later voters only hear the result."""

    def __init__(self) -> None:
        self._awaited: set[str] = set()
        self._votes: dict[str, str] = {}
        self._winner: str | None = None
        self._complete = asyncio.Event()
        self._began_s = monotonic()

    def expect(self, voters: Collection[str]) -> None:
        if not self._awaited:
            self._began_s = monotonic()
        self._awaited.update(voters)

    def withdraw(self, voter: str) -> None:
        self._votes.pop(voter, None)
        self._heard(voter)

    async def vote(self, voter: str, value: str) -> str:
        self._votes[voter] = value
        self._heard(voter)
        if self._winner is None:
            with suppress(TimeoutError):  # a worker may be busy with somebody's tasks
                await asyncio.wait_for(self._complete.wait(), max(MIN_TIMEOUT_S, monotonic() - self._began_s))
        if self._winner is None:
            counts = Counter(self._votes.values())
            self._winner = max(sorted(counts), key=counts.__getitem__)
            self._complete.set()
        return self._winner

    def _heard(self, voter: str) -> None:
        self._awaited.discard(voter)
        if self._votes and not self._awaited:
            self._complete.set()
