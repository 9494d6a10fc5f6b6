"""What a pool of workers is, and the pool that has only this machine's."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from wattsmith.core.errors import Unavailable
from wattsmith.results.trials import ClusterKeys

Note = Callable[[str], None]


class Unfit(Unavailable):
    """This worker cannot do the work, though another may."""


class Interrupted(KeyboardInterrupt):
    """A signal has asked for the work to end."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class WorkerInfo(Protocol):
    """What a worker found out about its device."""

    @property
    def must_match(self) -> Mapping[str, object]:
        """What workers must share for their trials to be compared, by its name in a message."""


class Worker(Protocol):
    """The part of a command that runs where the device is. Until it is opened it can be pickled.

    Its methods are called one at a time, on a process's main thread.
    """

    def open(self, note: Note) -> WorkerInfo: ...

    def close(self) -> bool:
        """Whether the device is as it was found. It is called even if `open` failed."""


Info = TypeVar("Info", bound=WorkerInfo)
W = TypeVar("W", bound=Worker)
T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")


@dataclass(eq=False)
class WorkerHandle(Generic[Info]):
    """An opened worker, as its command sees it. One that is lost and comes back gets a new handle."""

    info: Info
    id: str = ""  # of its device, on a cluster
    host: str = field(default_factory=lambda: os.uname().nodename)
    address: str | None = None  # of its Dask worker
    gone: bool = False


class MethodCall(Generic[T, R]):
    """A method with its arguments, as in `MethodCall(SweepWorker.run, setting)`. It can be pickled."""

    def __init__(self, method: Callable[Concatenate[T, P], R], *arguments: P.args, **keywords: P.kwargs) -> None:
        self._method: Callable[..., R] = method
        self._arguments, self._keywords = arguments, keywords

    def __call__(self, target: T) -> R:
        return self._method(target, *self._arguments, **self._keywords)


class Task(Generic[W]):
    """A call on a worker, whose answer goes to `done`. `name` is for messages, and is the same when it is retried.

    If the worker is lost, `undo` is called so that another can do it. After too many losses `give_up` is called
    instead, with the reason, and without one the command fails.
    """

    def __init__(
        self,
        name: str,
        call: MethodCall[W, R],
        done: Callable[[R], None],
        undo: Callable[[], None] = lambda: None,
        give_up: Callable[[str], None] | None = None,
    ) -> None:
        self.name, self.undo, self.give_up = name, undo, give_up
        self.call: MethodCall[W, Any] = call
        self.done: Callable[[Any], None] = done


@dataclass(frozen=True)
class Cluster:
    scheduler: str  # an address, or a scheduler file
    wait_s: float = 30.0  # for the scheduler, and for a worker while there is none


@dataclass(frozen=True)
class DeviceFilter:
    """Which of a cluster's devices will do."""

    name: str | None = None  # a part of the model's name
    exact: bool = False  # the whole name
    cpu: bool = False


class Pool(Protocol[W, Info]):
    restored: bool  # once it is closed

    def open(self) -> list[WorkerHandle[Info]]:
        """The first workers. More may join later."""

    def run(self, next_task: Callable[[WorkerHandle[Info]], Task[W] | None]) -> None:
        """Ask for a task for each idle worker, until none is busy and none gets one.

        `next_task` and a task's `done` may raise Unfit, to have that worker left out.
        """

    def close(self) -> None: ...

    def result_keys(self) -> ClusterKeys: ...


class LocalPool(Generic[W]):
    def __init__(self, worker: W, note: Note) -> None:
        self.restored = True
        self._worker, self._note = worker, note

    def open(self) -> list[WorkerHandle[Any]]:
        self._handle = WorkerHandle(self._worker.open(self._note))
        return [self._handle]

    def run(self, next_task: Callable[[WorkerHandle[Any]], Task[W] | None]) -> None:
        while task := next_task(self._handle):
            task.done(task.call(self._worker))

    def close(self) -> None:
        self.restored = self._worker.close()

    def result_keys(self) -> ClusterKeys:
        return {}
