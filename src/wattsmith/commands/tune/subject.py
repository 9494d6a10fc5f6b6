"""What is tuned: a kernel or a Python function. The search, the journal, the settings and the result are the same."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np

from wattsmith.commands.tune.shortlist import Shortlist
from wattsmith.commands.tune.worker import TuneWorker, WorkerPlan
from wattsmith.core.outcome import Config, Failed
from wattsmith.kernels.base import ComputeDevice
from wattsmith.store.digest import digest
from wattsmith.trials.pool.base import DeviceFilter, Note
from wattsmith.tuning.goal import Goal
from wattsmith.tuning.problem import Problem


def key_of(*content: object) -> str:
    return digest(content, 24)


class Subject(ABC):
    problem: Problem
    name: str
    language: str

    @property
    @abstractmethod
    def unseen(self) -> str | None:
        """A part of it that could change unnoticed, so that no trial can be reused."""

    @abstractmethod
    def worker(self, plan: WorkerPlan) -> TuneWorker[Any]: ...

    @abstractmethod
    def remote_worker(self, plan: WorkerPlan) -> tuple[TuneWorker[Any], DeviceFilter]:
        """For a cluster, with the devices that will do."""

    @abstractmethod
    def shortlist(self, model: str, goal: Goal, note: Note) -> Shortlist: ...

    @abstractmethod
    def variant(self, config: Config) -> tuple[Any, object]:
        """What a worker is given to measure; and what, beside its parameters, its trial depends on. Raises Failed."""

    @abstractmethod
    def identity(self, device: ComputeDevice, conditions: object) -> str:
        """A digest of what every trial depends on. When any of that changes, they are all measured again."""

    def samples(self, count: int) -> list[Any]:
        """Variants from all over the space."""
        space, found = self.problem.domain.space(), []
        for row in np.unique(np.linspace(0, len(space) - 1, count).astype(int)).tolist():
            with suppress(Failed):
                found.append(self.variant(space.config(row))[0])
        return found

    def sizes(self) -> object:
        """What the reference trial of a shared journal depends on too."""
        return None

    def check_unchanged(self) -> None:
        """Called before each trial is recorded."""

    def close(self) -> None: ...
