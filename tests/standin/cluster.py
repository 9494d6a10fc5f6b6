"""A Dask scheduler and workers on loopback. All are forks of one process, which loads Dask only once."""

import asyncio
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress


class Cluster:
    def __init__(self, folder, environment):
        self.file = folder / "scheduler.json"
        self.pids = []
        settings = {"WORKER__PROFILE__ENABLED": "False", "ADMIN__TICK__INTERVAL": "1s", "DIAGNOSTICS__NVML": "False"}
        environment = environment | {f"DASK_DISTRIBUTED__{name}": value for name, value in settings.items()}
        with (folder / "dask.log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, __file__, self.file],
                cwd="/",
                env=environment | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.address = self._process.stdout.readline().strip()
        assert self.address, (folder / "dask.log").read_text()

    def add(self, threads=1, version=None, **environment):
        """Returns the worker's process id, once it has joined."""
        print(json.dumps([threads, version, environment]), file=self._process.stdin, flush=True)
        self.pids.append(int(self._process.stdout.readline()))
        return self.pids[-1]

    def clear(self):
        while self.pids:
            with suppress(ProcessLookupError):
                os.kill(self.pids.pop(), signal.SIGKILL)

    def close(self):
        self.clear()
        self._process.communicate()


async def schedule(file):
    options = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(scheduler_file=file, **options) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()


async def work(file, threads, version, environment):
    os.environ.update(environment)
    if version:
        from wattsmith.core import version as module

        module.VERSION = version
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    async with distributed.Worker(scheduler_file=file, nthreads=threads, **options) as worker:
        print(os.getpid(), flush=True)
        await worker.finished()


def start(main, *arguments):
    """Daemonic, as Dask's own workers are."""

    def run():
        try:
            asyncio.run(main(*arguments))
        except Exception:
            print(flush=True)  # or the test would wait for ever
            raise

    multiprocessing.get_context("fork").Process(target=run, daemon=True).start()


if __name__ == "__main__":
    import distributed

    start(schedule, sys.argv[1])
    for line in sys.stdin:
        start(work, sys.argv[1], *json.loads(line))
