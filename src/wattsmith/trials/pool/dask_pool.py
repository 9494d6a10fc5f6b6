"""A pool with a Worker, and one device, on each worker of a Dask cluster.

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
from wattsmith.results.trials import CardRecord, ClusterKeys
from wattsmith.trials.pool.base import (
    Cluster,
    DeviceFilter,
    Info,
    Interrupted,
    MethodCall,
    Note,
    Task,
    Unfit,
    W,
    WorkerHandle,
)
from wattsmith.trials.pool.connection import WorkerConnection, WorkerLost, connect
from wattsmith.trials.pool.majority import MajorityVote
from wattsmith.trials.pool.process import HostDevices, PoolDevice, WorkerProcess

POLL_EVERY_S = 0.5
MAX_LOSSES = 3  # of workers in one task, or while one device is opened
ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


@dataclass(eq=False)
class _Slot(Generic[W, Info]):
    """A Dask worker, from when it is first seen."""

    connection: WorkerConnection
    manager: "asyncio.Task[None]" = field(init=False)
    host: str | None = None
    device: PoolDevice | None = None
    handle: WorkerHandle[Info] | None = None
    task: Task[W] | None = None
    given: asyncio.Event = field(default_factory=asyncio.Event)
    leaving: bool = False
    why: Exception = field(default_factory=lambda: WorkerLost("has gone"))  # its manager was cancelled

    def leave(self) -> None:
        self.leaving = True
        if self.handle:
            self.handle.gone = True

    @property
    def name(self) -> str:
        return shown(self.connection.address + (f" on {self.host}" if self.host else ""), 200)


class DaskPool(Generic[W, Info]):
    def __init__(self, worker: W, cluster: Cluster, wanted: DeviceFilter, say: Note, note: Note) -> None:
        self.restored = True
        self._worker, self._cluster, self._wanted = pickle.dumps(worker), cluster, wanted
        self._say, self._note = say, note
        self._client: Any = None
        self._slots: dict[str, _Slot[W, Info]] = {}
        self._excluded: set[str] = set()  # workers
        self._spare: set[str] = set()  # workers whose devices others have
        self._handles: list[WorkerHandle[Info]] = []
        self._heard: set[str] = set()
        self._losses: Counter[str] = Counter()
        self._refusal: WattsmithError | None = None  # the most informative since a worker was last lost
        self._failure: BaseException | None = None
        self._model_vote, self._match_vote = MajorityVote(), MajorityVote()
        self._changed = asyncio.Event()
        self._polled_s = 0.0
        self._closing = False
        self._loop = asyncio.new_event_loop()
        # Dask reports in tracebacks what is said here in a line.
        for name in ("distributed", "asyncio", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")

    def open(self) -> list[WorkerHandle[Info]]:
        self._drive(self._open())
        return [slot.handle for slot in self._ready() if slot.handle]

    def run(self, next_task: Callable[[WorkerHandle[Info]], Task[W] | None]) -> None:
        self._drive(self._run(next_task))

    def close(self) -> None:
        self._closing = True
        with suppress(Interrupted):  # the workers restore their GPUs without us
            self._drive(self._close())
        self._loop.close()

    def result_keys(self) -> ClusterKeys:
        return {"cards": [CardRecord(card=one.id, host=one.host, worker=one.address) for one in self._handles]}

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
        await asyncio.sleep(0.01)  # for all who waited on the same vote
        await self._until_ready()

    async def _run(self, next_task: Callable[[WorkerHandle[Info]], Task[W] | None]) -> None:
        while True:
            await self._until_ready()
            for slot in self._ready():
                if slot.handle and not slot.task:
                    try:
                        slot.task = next_task(slot.handle)
                    except Unfit as error:
                        self._drop(slot, error)
                    if slot.task:
                        slot.given.set()
            if self._ready() and not any(slot.task for slot in self._slots.values()):
                return
            await self._wait_for_change()

    async def _close(self) -> None:
        for slot in self._slots.values():
            self._drop(slot, WorkerLost())
        if self._slots:
            await asyncio.wait([slot.manager for slot in self._slots.values()])
        if self._client:
            with suppress(OSError):
                await asyncio.wait_for(self._client.close(), 5)

    def _ready(self) -> list[_Slot[W, Info]]:
        return [slot for slot in self._slots.values() if slot.handle and not slot.leaving]

    async def _until_ready(self) -> None:
        since_s = None
        while not self._ready():
            await self._wait_for_change()
            if self._slots:
                since_s = None
            elif self._refusal and self._excluded:
                raise self._refusal
            elif since_s is None:
                since_s = monotonic()
                self._say(f"The cluster has no worker to use. Waiting up to {self._cluster.wait_s:g} s for one.")
            elif monotonic() - since_s >= self._cluster.wait_s:
                raise Unavailable(
                    "the cluster has no worker to use. Start some, and run again or give a longer --wait."
                )

    async def _wait_for_change(self) -> None:
        """And see which workers have come and gone."""
        if (left_s := self._polled_s + POLL_EVERY_S - monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), left_s)
        self._changed.clear()
        if monotonic() >= self._polled_s + POLL_EVERY_S or not self._slots:
            await self._poll_scheduler()
        if self._failure:
            raise self._failure

    async def _poll_scheduler(self) -> None:
        try:
            present = set(await asyncio.wait_for(self._client.nthreads(), max(self._cluster.wait_s, 30)))
        except Exception as error:  # which depends on how far Dask has got with closing
            for slot in self._slots.values():
                slot.connection.reachable = False
            raise Unavailable("the scheduler no longer answers. The same command goes on once it does.") from error
        self._polled_s = monotonic()
        self._excluded &= present
        for address, slot in self._slots.items():
            if address not in present:
                slot.connection.reachable = False
                self._drop(slot, WorkerLost("has gone"))
        for address in sorted(present - {*self._slots, *self._excluded, *self._spare}):
            self._add_slot(address)

    def _add_slot(self, address: str) -> None:
        def note(text: str) -> None:
            if text not in self._heard:  # most workers have the same to say
                self._heard.add(text)
                self._note(f"On {shown(slot.host or address)}: {text}")

        slot = self._slots[address] = _Slot(WorkerConnection(self._client, address, note))
        self._model_vote.expect([address])
        self._match_vote.expect([address])
        slot.manager = asyncio.create_task(self._manage(slot))
        slot.manager.add_done_callback(lambda _: self._remove_slot(slot))

    def _drop(self, slot: _Slot[W, Info], why: Exception) -> None:
        if not slot.leaving:
            slot.why = why
            slot.leave()
            slot.manager.cancel()

    def _remove_slot(self, slot: _Slot[W, Info]) -> None:
        del self._slots[slot.connection.address]
        self._failure = self._failure or (None if slot.manager.cancelled() else slot.manager.exception())
        self._changed.set()

    async def _manage(self, slot: _Slot[W, Info]) -> None:
        """From when a worker is first seen until its device is restored."""
        try:
            why = await self._serve(slot)
        except asyncio.CancelledError:
            why = slot.why
        slot.leave()
        for vote in (self._model_vote, self._match_vote):
            vote.withdraw(slot.connection.address)
        try:
            if not self._closing:
                self._on_leaving(slot, why)
        finally:
            slot.task = None
            self._changed.set()
            await slot.connection.end()
            if slot.connection.restored is False:
                self.restored = False
                self._note(f"The GPU of the worker {slot.name} is NOT restored. Run `sudo wattsmith restore` there.")

    async def _serve(self, slot: _Slot[W, Info]) -> Exception:
        """Returns why the worker can do no more. An error of the work itself is raised, and ends it all."""
        try:
            handle = slot.handle = await self._admit(slot)
        except (WorkerLost, WattsmithError) as error:
            return error
        self._handles.append(handle)
        self._say(f"The worker {slot.name} takes part, with {shown(handle.id)}.")
        while True:
            slot.task = None
            self._changed.set()
            await slot.given.wait()
            slot.given.clear()
            task: Task[W] | None = slot.task
            assert task
            try:
                answer = await slot.connection.ask(MethodCall(WorkerProcess.call, task.call))
            except (WorkerLost, WattsmithError) as error:
                return error
            try:
                task.done(answer)
            except Unfit as error:
                return error
            except Exception as error:
                self._failure = self._failure or error
                self._closing = True
                return error

    async def _admit(self, slot: _Slot[W, Info]) -> WorkerHandle[Info]:
        address, found = slot.connection.address, await slot.connection.begin(self._wanted.cpu)
        slot.host = found.host
        devices = self._matching(found)
        model = await self._model_vote.vote(address, devices[0].name)
        if not (devices := [device for device in devices if device.name == model]):
            raise Unfit(f"models are never mixed, and it has no {shown(model)}.")
        taken = {other.device.id for other in self._slots.values() if other.device and not other.leaving}
        slot.device = next((device for device in devices if device.id not in taken), None)
        if not slot.device:
            self._spare.add(address)
            raise Unfit("another worker has its card already.")
        info: Info = await slot.connection.ask(MethodCall(WorkerProcess.open, slot.device, self._worker))
        own = {name: str(value) for name, value in info.must_match.items()}
        usual = json.loads(await self._match_vote.vote(address, json.dumps(own)))
        for name, value in own.items():
            if value != usual[name]:
                raise Unfit(f"its {name} is {shown(value)}, where the others' is {shown(usual[name])}.")
        return WorkerHandle(info, slot.device.id, found.host, address)

    def _matching(self, found: HostDevices) -> list[PoolDevice]:
        if not found.devices:
            raise Unfit(f"it has no GPU to use: {found.why_none}")
        name, devices = self._wanted.name, found.devices
        if name:
            exact, part = self._wanted.exact, name.strip().lower()
            devices = [one for one in devices if (one.name == name if exact else part in one.name.lower())]
        if name and not devices:
            raise Unfit(f"it has {shown(found.devices[0].name)}, and the trials are for {shown(name)}.")
        return devices

    def _on_leaving(self, slot: _Slot[W, Info], why: Exception) -> None:
        address, task = slot.connection.address, slot.task
        if slot.device:
            self._spare.clear()
        if isinstance(why, WattsmithError):
            self._note(f"The worker {slot.name} is left out: {why}")
            if address not in self._spare:
                self._excluded.add(address)
                # An error of the command itself says more than that a worker does not suit it.
                if not self._refusal or (isinstance(self._refusal, Unfit) and slot.device):
                    self._refusal = why if slot.device else Unfit(f"no worker can be used, as this one shows: {why}")
            if task:
                task.undo()
            return
        self._refusal = None
        what = task.name if task else f"the start of {shown(slot.device.id if slot.device else address)}"
        if task or not slot.handle:
            self._losses[what] += 1
        again = self._losses[what] < MAX_LOSSES
        retried = f" Its trial, {what}, is run again." if task and again else ""
        self._note(f"The worker {slot.name} {why}.{retried}")
        reason = f"{MAX_LOSSES} workers were lost during {what}"
        if task and again:
            task.undo()
        elif task and task.give_up:
            task.give_up(reason)
        elif task or not (again or self._ready()):
            raise BadInput(f"{reason}. See the workers' logs, and whether they have enough memory.")
        elif not again:
            self._excluded.add(address)
