"""What a pool of cards is, and the one that holds only this machine's."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from wattsmith.core.errors import Unavailable

Note = Callable[[str], None]


class Unfit(Unavailable):
    """This card cannot do the work, though another may."""


class Interrupted(KeyboardInterrupt):
    """A signal has asked for the work to end."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Facts(Protocol):
    """What a station found out about its card."""

    @property
    def likeness(self) -> Mapping[str, object]:
        """What cards must share for their trials to be compared, by its name in a message."""


F = TypeVar("F", bound=Facts)
F_co = TypeVar("F_co", bound=Facts, covariant=True)


class Station(Protocol[F_co]):
    """The part of a command that stands beside a card. Until it is opened it is plain data, which can travel.

    Its methods are called one at a time, on a process's main thread.
    """

    def open(self, note: Note) -> F_co: ...

    def close(self) -> bool:
        """Whether the card is as it was found. It is called even if `open` failed."""


@dataclass(eq=False)
class Card(Generic[F]):
    """One opening of a station. A card that is lost and comes back is another."""

    facts: F
    id: str = ""
    host: str = field(default_factory=lambda: os.uname().nodename)
    worker: str | None = None  # its address
    gone: bool = False


@dataclass(frozen=True)
class Errand:
    """A call of a station's method, and what follows it."""

    name: str  # fit for a message. An errand that is tried again has the same
    call: Callable[[Any], Any]
    done: Callable[[Any], None]
    undo: Callable[[], None] = lambda: None  # the card has gone, so another must do it
    give_up: Callable[[str], None] | None = None  # instead, once it has lost too many. By default the work fails


@dataclass(frozen=True)
class Cluster:
    scheduler: str  # an address, or a scheduler file
    wait_s: float = 30.0  # for the scheduler, and for a worker while there is none


@dataclass(frozen=True)
class Wanted:
    """Which of a cluster's devices will do."""

    name: str | None = None  # a part of the model's
    exact: bool = False  # all of it
    cpu: bool = False


class Pool(Protocol[F]):
    restored: bool  # once it is closed

    def open(self) -> list[Card[F]]:
        """The first cards. More may come later."""

    def run(self, take: Callable[[Card[F]], Errand | None]) -> None:
        """Ask for an errand for each idle card, until none is busy and none gets one.

        `take` and an errand's `done` may raise Unfit, to have that card left out.
        """

    def close(self) -> None: ...

    def summary(self) -> dict[str, Any]:
        """What it adds to a result."""


class Here(Generic[F]):
    def __init__(self, station: Station[F], note: Note) -> None:
        self.restored = True
        self._station, self._note = station, note

    def open(self) -> list[Card[F]]:
        self._card = Card(self._station.open(self._note))
        return [self._card]

    def run(self, take: Callable[[Card[F]], Errand | None]) -> None:
        while errand := take(self._card):
            errand.done(errand.call(self._station))

    def close(self) -> None:
        self.restored = self._station.close()

    def summary(self) -> dict[str, Any]:
        return {}
