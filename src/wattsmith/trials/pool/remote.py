"""A pool of one card from each worker of a Dask cluster.

Everything here runs on the main thread, in an event loop that turns only while the pool is called.
"""

import asyncio
import json
import logging
import pickle
import signal
import warnings
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Generic

from wattsmith.core.errors import BadInput, Unavailable, WattsmithError
from wattsmith.core.text import shown
from wattsmith.trials.pool.agent import Device, Survey
from wattsmith.trials.pool.ballot import Ballot
from wattsmith.trials.pool.base import Card, Cluster, Errand, F, Interrupted, Note, Station, Unfit, Wanted
from wattsmith.trials.pool.link import Link, Lost, connect

LOOK_EVERY_S = 0.5
MAX_LOSSES = 3  # of workers in one errand, or while one card is opened
ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


@dataclass(eq=False)
class _Seat(Generic[F]):
    """A worker, from when it is first seen."""

    link: Link
    task: "asyncio.Task[None]" = field(init=False)
    host: str | None = None
    device: Device | None = None
    card: Card[F] | None = None
    errand: Errand | None = None
    given: asyncio.Event = field(default_factory=asyncio.Event)
    leaving: bool = False
    why: Exception = field(default_factory=lambda: Lost("has gone"))  # its task was cancelled

    def leave(self) -> None:
        self.leaving = True
        if self.card:
            self.card.gone = True

    @property
    def name(self) -> str:
        return shown(self.link.address + (f" on {self.host}" if self.host else ""), 200)


class Remote(Generic[F]):
    def __init__(self, station: Station[F], cluster: Cluster, wanted: Wanted, say: Note, note: Note) -> None:
        self.restored = True
        self._station, self._cluster, self._wanted = pickle.dumps(station), cluster, wanted
        self._say, self._note = say, note
        self._client: Any = None
        self._seats: dict[str, _Seat[F]] = {}
        self._shunned: set[str] = set()  # workers
        self._spare: set[str] = set()  # workers whose cards others have
        self._cards: list[Card[F]] = []
        self._heard: set[str] = set()
        self._losses: Counter[str] = Counter()
        self._refusal: WattsmithError | None = None  # the most telling, since a card was last lost
        self._failure: BaseException | None = None
        self._model, self._likeness = Ballot(), Ballot()
        self._changed = asyncio.Event()
        self._looked_s = 0.0
        self._closing = False
        self._loop = asyncio.new_event_loop()
        # Dask reports in tracebacks what is said here in a line.
        for name in ("distributed", "asyncio", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")

    def open(self) -> list[Card[F]]:
        self._drive(self._open())
        return [seat.card for seat in self._ready() if seat.card]

    def run(self, take: Callable[[Card[F]], Errand | None]) -> None:
        self._drive(self._run(take))

    def close(self) -> None:
        self._closing = True
        with suppress(Interrupted):  # the workers put their cards back without us
            self._drive(self._close())
        self._loop.close()

    def summary(self) -> dict[str, Any]:
        cards = [{"card": card.id, "host": card.host, "worker": card.worker} for card in self._cards]
        return {"cards": cards}

    def _drive(self, work: Coroutine[Any, Any, None]) -> None:
        task, heard = self._loop.create_task(work), list[int]()

        def interrupt(number: int) -> None:
            heard.append(number)
            task.cancel()

        numbers = [number for number in ENDINGS if signal.getsignal(number) != signal.SIG_IGN]
        for number in numbers:
            self._loop.add_signal_handler(number, interrupt, number)
        try:
            with suppress(asyncio.CancelledError):
                self._loop.run_until_complete(task)
        finally:
            for number in numbers:
                self._loop.remove_signal_handler(number)
        if heard:
            raise Interrupted(heard[0])

    async def _open(self) -> None:
        self._client = await connect(self._cluster)
        await self._until_ready()
        await asyncio.sleep(0.01)  # for all who waited on the same ballot
        await self._until_ready()

    async def _run(self, take: Callable[[Card[F]], Errand | None]) -> None:
        while True:
            await self._until_ready()
            for seat in self._ready():
                if seat.card and not seat.errand:
                    try:
                        seat.errand = take(seat.card)
                    except Unfit as error:
                        self._expel(seat, error)
                    if seat.errand:
                        seat.given.set()
            if self._ready() and not any(seat.errand for seat in self._seats.values()):
                return
            await self._turn()

    async def _close(self) -> None:
        for seat in self._seats.values():
            self._expel(seat, Lost())
        if self._seats:
            await asyncio.wait([seat.task for seat in self._seats.values()])
        if self._client:
            with suppress(OSError):
                await asyncio.wait_for(self._client.close(), 5)

    def _ready(self) -> list[_Seat[F]]:
        return [seat for seat in self._seats.values() if seat.card and not seat.leaving]

    async def _until_ready(self) -> None:
        since_s = None
        while not self._ready():
            await self._turn()
            if self._seats:
                since_s = None
            elif self._refusal and self._shunned:
                raise self._refusal
            elif since_s is None:
                since_s = monotonic()
                self._say(f"The cluster has no worker to use. Waiting up to {self._cluster.wait_s:g} s for one.")
            elif monotonic() - since_s >= self._cluster.wait_s:
                raise Unavailable(
                    "the cluster has no worker to use. Start some, and run again or give a longer --wait."
                )

    async def _turn(self) -> None:
        """Wait for something to happen, and see who has come and gone."""
        if (left_s := self._looked_s + LOOK_EVERY_S - monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), left_s)
        self._changed.clear()
        if monotonic() >= self._looked_s + LOOK_EVERY_S or not self._seats:
            await self._look()
        if self._failure:
            raise self._failure

    async def _look(self) -> None:
        try:
            present = set(await asyncio.wait_for(self._client.nthreads(), max(self._cluster.wait_s, 30)))
        except Exception as error:  # which depends on how far Dask has got with closing
            for seat in self._seats.values():
                seat.link.reachable = False
            raise Unavailable("the scheduler no longer answers. The same command goes on once it does.") from error
        self._looked_s = monotonic()
        self._shunned &= present
        for address, seat in self._seats.items():
            if address not in present:
                seat.link.reachable = False
                self._expel(seat, Lost("has gone"))
        for address in sorted(present - {*self._seats, *self._shunned, *self._spare}):
            self._seat(address)

    def _seat(self, address: str) -> None:
        def note(text: str) -> None:
            if text not in self._heard:  # most cards have the same to say
                self._heard.add(text)
                self._note(f"On {shown(seat.host or address)}: {text}")

        seat = self._seats[address] = _Seat(Link(self._client, address, note))
        self._model.expect([address])
        self._likeness.expect([address])
        seat.task = asyncio.create_task(self._attend(seat))
        seat.task.add_done_callback(lambda _: self._vacate(seat))

    def _expel(self, seat: _Seat[F], why: Exception) -> None:
        if not seat.leaving:
            seat.why = why
            seat.leave()
            seat.task.cancel()

    def _vacate(self, seat: _Seat[F]) -> None:
        del self._seats[seat.link.address]
        self._failure = self._failure or (None if seat.task.cancelled() else seat.task.exception())
        self._changed.set()

    async def _attend(self, seat: _Seat[F]) -> None:
        """A worker's whole stay."""
        try:
            why = await self._serve(seat)
        except asyncio.CancelledError:
            why = seat.why
        seat.leave()
        for ballot in (self._model, self._likeness):
            ballot.excuse(seat.link.address)
        try:
            if not self._closing:
                self._part(seat, why)
        finally:
            seat.errand = None
            self._changed.set()
            await seat.link.end()
            if seat.link.restored is False:
                self.restored = False
                self._note(f"The GPU of the worker {seat.name} is NOT restored. Run `sudo wattsmith restore` there.")

    async def _serve(self, seat: _Seat[F]) -> Exception:
        """Returns why the card can do no more. An error of the work itself is raised, and ends it all."""
        try:
            card = seat.card = await self._admit(seat)
        except (Lost, WattsmithError) as error:
            return error
        self._cards.append(card)
        self._say(f"The worker {seat.name} takes part, with {shown(card.id)}.")
        while True:
            seat.errand = None
            self._changed.set()
            await seat.given.wait()
            seat.given.clear()
            errand: Errand | None = seat.errand
            assert errand
            try:
                answer = await seat.link.ask("call", errand.call)
            except (Lost, WattsmithError) as error:
                return error
            try:
                errand.done(answer)
            except Unfit as error:
                return error
            except Exception as error:
                self._failure = self._failure or error
                self._closing = True
                return error

    async def _admit(self, seat: _Seat[F]) -> Card[F]:
        address, survey = seat.link.address, await seat.link.begin(self._wanted.cpu)
        seat.host = survey.host
        devices = self._fitting(survey)
        model = await self._model.vote(address, devices[0].name)
        if not (devices := [device for device in devices if device.name == model]):
            raise Unfit(f"models are never mixed, and it has no {shown(model)}.")
        taken = {other.device.id for other in self._seats.values() if other.device and not other.leaving}
        seat.device = next((device for device in devices if device.id not in taken), None)
        if not seat.device:
            self._spare.add(address)
            raise Unfit("another worker has its card already.")
        facts: F = await seat.link.ask("open", seat.device, self._station)
        own = {name: str(value) for name, value in facts.likeness.items()}
        usual = json.loads(await self._likeness.vote(address, json.dumps(own)))
        for name, value in own.items():
            if value != usual[name]:
                raise Unfit(f"its {name} is {shown(value)}, where the others' is {shown(usual[name])}.")
        return Card(facts, seat.device.id, survey.host, address)

    def _fitting(self, survey: Survey) -> list[Device]:
        if not survey.devices:
            raise Unfit(f"it has no GPU to use: {survey.why_none}")
        name, devices = self._wanted.name, survey.devices
        if name:
            exact, part = self._wanted.exact, name.strip().lower()
            devices = [one for one in devices if (one.name == name if exact else part in one.name.lower())]
        if name and not devices:
            raise Unfit(f"it has {shown(survey.devices[0].name)}, and the trials are for {shown(name)}.")
        return devices

    def _part(self, seat: _Seat[F], why: Exception) -> None:
        address, errand = seat.link.address, seat.errand
        if seat.device:
            self._spare.clear()
        if isinstance(why, WattsmithError):
            self._note(f"The worker {seat.name} is left out: {why}")
            if address not in self._spare:
                self._shunned.add(address)
                # An error of the command itself says more than that a worker does not suit it.
                if not self._refusal or (isinstance(self._refusal, Unfit) and seat.device):
                    self._refusal = why if seat.device else Unfit(f"no worker can be used, as this one shows: {why}")
            if errand:
                errand.undo()
            return
        self._refusal = None
        what = errand.name if errand else f"the start of {shown(seat.device.id if seat.device else address)}"
        self._losses[what] += bool(errand or not seat.card)
        again = self._losses[what] < MAX_LOSSES
        self._note(f"The worker {seat.name} {why}." + f" Its trial, {what}, is run again." * bool(errand and again))
        reason = f"{MAX_LOSSES} workers were lost during {what}"
        if errand and again:
            errand.undo()
        elif errand and errand.give_up:
            errand.give_up(reason)
        elif errand or not (again or self._ready()):
            raise BadInput(f"{reason}. See the workers' logs, and whether they have enough memory.")
        elif not again:
            self._shunned.add(address)
