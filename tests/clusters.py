"""A real scheduler and real worker processes, on loopback."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster

_WORKER = """
import asyncio, sys
from distributed import Worker
async def main():
    async with Worker(sys.argv[1], nthreads=1, memory_limit=sys.argv[2], local_directory=sys.argv[3],
                      host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0", name=sys.argv[4]) as worker:
        await worker.finished()
asyncio.run(main())
"""
BLIND = """
import sys
def refuse(event, arguments):
    if event == "open" and ".adb" in str(arguments[0]):
        raise FileNotFoundError(2, "No such file or directory")
sys.addaudithook(refuse)
"""
"""A prelude for a worker that sees no database's folder."""


class Workers:
    def __init__(self, client, held):
        self.client, self.address, self._held, self.processes = client, client.scheduler.address, held, []

    def add(self, count=1, memory="2GB", prelude=""):
        expected = len(self.client.nthreads()) + count
        for _ in range(count):
            folder = self._held.enter_context(tempfile.TemporaryDirectory())
            command = [sys.executable, "-c", prelude + _WORKER, self.address, memory, folder, f"w{len(self.processes)}"]
            # Dask's own launcher sets these, and a worker's memory is misjudged without the last.
            environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": "65536"}
            process = self._held.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment))
            self._held.callback(process.kill)
            self.processes.append(process)
        if expected:
            self.client.wait_for_workers(expected, timeout=60)


@contextmanager
def cluster(count, **options):
    scheduler = LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    )
    with scheduler, Client(scheduler, set_as_default=False) as client, ExitStack() as held:
        (workers := Workers(client, held)).add(count, **options)
        yield workers
