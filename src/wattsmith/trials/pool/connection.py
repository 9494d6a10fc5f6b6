"""The client's end: reach a scheduler, and talk to the process on one Dask worker."""

import asyncio
import os
import pickle
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import distributed

from wattsmith.core import guard
from wattsmith.core.errors import BadInput, Unavailable
from wattsmith.core.text import shown, source_name
from wattsmith.core.version import VERSION
from wattsmith.store.inputs import read_bytes
from wattsmith.store.result import parse_json
from wattsmith.trials.pool import supervisor
from wattsmith.trials.pool.base import Cluster, MethodCall, Note, R, Unfit
from wattsmith.trials.pool.process import HostDevices, WorkerProcess, WorkerReply

MAX_FILE_BYTES = 16 * 2**20
EXAMPLES = "Give an address such as tcp://node1:8786, or what `dask scheduler --scheduler-file` wrote."
SAME_EVERYWHERE = f"Install Wattsmith {VERSION}, with its cluster extra, for the scheduler and every worker."


class WorkerLost(Exception):
    """The Dask worker or its process has gone. The text says which."""


def address_of(scheduler: str) -> str:
    """Dask would wait for ever for a file that is misspelt or damaged."""
    if ":" in scheduler and not os.path.exists(scheduler):
        return scheduler.strip()
    name = source_name(scheduler)
    if not os.path.exists(scheduler):
        raise BadInput(f"there is no scheduler file {name}. {EXAMPLES}")
    content = parse_json(read_bytes(scheduler, MAX_FILE_BYTES), name, EXAMPLES)
    if not (isinstance(content, dict) and isinstance(address := content.get("address"), str) and ":" in address):
        raise BadInput(f"{name} holds no scheduler's address. {EXAMPLES}")
    return address


async def connect(cluster: Cluster) -> Any:
    address, client_class = address_of(cluster.scheduler), distributed.Client
    try:
        return await client_class(  # type: ignore[no-untyped-call]
            address, timeout=max(cluster.wait_s, 1), asynchronous=True, set_as_default=False, name="wattsmith"
        )
    except (OSError, TimeoutError) as error:
        raise Unavailable(
            f"no Dask scheduler answers at {shown(address)}. Start one, correct --scheduler, or give a longer --wait."
        ) from error
    except Exception as error:  # Dask has no type of its own for a bad address or configuration
        raise BadInput(f"Dask cannot use the scheduler {shown(address)} ({cause(error)}). {EXAMPLES}") from error


def cause(error: BaseException) -> str:
    return shown(" ".join(str(error).split()) or type(error).__name__, 200)


class WorkerConnection:
    def __init__(self, client: Any, address: str, note: Note) -> None:
        self.address = address
        self.reachable = True
        self.restored: bool | None = None  # once the process has said
        self._client, self._note = client, note
        self._claim: Any = None

    async def begin(self, cpu: bool) -> HostDevices:
        # The claim needs only the standard library, so that any worker can tell which Wattsmith it has.
        self._claim = self._submit(pkgutil.resolve_name, "wattsmith.core.version:VERSION")
        if (version := await self._result(self._claim)) != VERSION:
            raise Unfit(f"it has Wattsmith {shown(str(version))}. {SAME_EVERYWHERE}")
        environment = {guard.VARIABLE: "1"} if guard.read_only() else {}
        return await self._exchange(supervisor.begin, MethodCall(WorkerProcess.list_devices, cpu), environment)

    async def ask(self, call: MethodCall[WorkerProcess, R]) -> R:
        return await self._exchange(supervisor.ask, call)

    async def end(self) -> None:
        """Whatever fails here, the process ends once its claim is freed."""
        if self._claim is None:
            return
        if self.reachable and self.restored is None:
            with suppress(Exception):
                shutdown = self._client.run(supervisor.stop, self._claim.key.encode(), workers=[self.address])
                response = (await asyncio.wait_for(shutdown, supervisor.SHUTDOWN_S + 5))[self.address]
                self._take_notes(pickle.loads(response.reply))
        self._claim.release()
        self._claim = None

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._client.submit(
            function,
            *arguments,
            key=f"wattsmith-{os.urandom(16).hex()}",
            workers=[self.address],
            allow_other_workers=False,
        )

    async def _result(self, future: Any) -> Any:
        try:
            return await self._client.gather(future)
        except distributed.KilledWorker:
            self.reachable = False
            raise WorkerLost("has gone") from None
        except (OSError, distributed.client.FutureCancelledError) as error:
            self.reachable = False
            raise WorkerLost(f"does not answer ({cause(error)})") from error
        except Exception as error:  # the worker's or the scheduler's, on loading the task
            raise Unfit(f"it cannot run Wattsmith ({cause(error)}). {SAME_EVERYWHERE}") from error

    async def _exchange(
        self,
        function: Callable[..., supervisor.ProcessResponse],
        call: MethodCall[WorkerProcess, R],
        *arguments: object,
    ) -> R:
        future = self._submit(function, self._claim.key.encode(), pickle.dumps(call), *arguments)
        try:
            response: supervisor.ProcessResponse = await self._result(future)
        finally:
            future.release()
        for descriptor, output in ((1, response.stdout), (2, response.stderr)):
            with suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
                stream.write(output)
        if response.reply is None:
            raise WorkerLost("has lost the process that held its card")
        self._take_notes(reply := pickle.loads(response.reply))
        if reply.restored is not None:
            raise WorkerLost("was told to stop")
        if reply.error:
            raise reply.error
        value: R = reply.value
        return value

    def _take_notes(self, reply: WorkerReply) -> None:
        self.restored = reply.restored
        for text in reply.notes:
            self._note(text)
