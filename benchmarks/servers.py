"""Server processes on loopback, for the benchmarks to talk to. Run as a program, it is a bare Flight server."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import flight

TOKEN = "benchmark"
BATCH = pa.record_batch({"v": np.random.default_rng(0).random(1 << 19)})


@contextmanager
def _process(*arguments):
    environment = {**os.environ, "ARRAYDB_TOKEN": TOKEN}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=environment,
    ) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()


def served(folder, limit):
    """Lends the URL and the process's id."""
    return _process("-m", "arraydb", "serve", folder, "--port", 0, "--memory-limit", limit)


def bare():
    return _process("-m", "benchmarks.servers")


def peak_resident(process):
    """Needs Linux."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1])


class Bare(flight.FlightServerBase):
    """It sends one batch of 4 MiB again and again, and drops what it receives. Ticket 0 is for a single value."""

    def do_get(self, context, ticket):
        count = int(ticket.ticket)
        return flight.GeneratorStream(BATCH.schema, [BATCH] * count or [BATCH[:1]])

    def do_put(self, context, descriptor, reader, writer):
        for _ in reader:
            pass


if __name__ == "__main__":
    server = Bare("grpc://127.0.0.1:0")
    print(f"grpc://127.0.0.1:{server.port}", flush=True)
    server.serve()
