"""The server and its client, against bare Flight and against the embedded database."""

import json
import os
import subprocess
import sys
from statistics import median

import numpy as np
from pyarrow import flight

import arraydb

from .arrays import Planted
from .measure import scratch_folder, table, timed
from .servers import BATCH, TOKEN, bare, peak_resident, served

SHAPE, LIMIT = (500, 500, 1000), "512MB"
_BATCHES = round(8 * np.prod(SHAPE) / BATCH.nbytes)
_CLIENT = """
import json, os, sys, arraydb
from benchmarks.servers import peak_resident
arraydb.connect(sys.argv[1]).sql(sys.argv[2])
print(peak_resident(os.getpid()))
"""


def in_turn(works, repeats):
    """The median of each, taken in rounds, so that a slow spell of the machine strikes them alike."""
    for work in works:
        work()
    return [median(each) for each in zip(*([timed(work)[0] for work in works] for _ in range(repeats)), strict=True)]


def main():
    with scratch_folder(12) as folder, bare() as (bare_url, _), served(folder / "served.adb", LIMIT) as (url, server):
        plain, remote = flight.connect(bare_url), arraydb.connect(url, token=TOKEN)
        embedded = arraydb.connect(folder / "embedded.adb", memory_limit=LIMIT)
        data = Planted(SHAPE, 10).whole()
        streams(plain, remote, embedded, data, folder)
        memory(url, server, folder)
        points(plain, remote, embedded)
        decompositions(remote, embedded)
        remote.close()


def streams(plain, remote, embedded, data, folder):
    def put():
        writer, _ = plain.do_put(flight.FlightDescriptor.for_command(b""), BATCH.schema)
        with writer:
            for _ in range(_BATCHES):
                writer.write_batch(BATCH)

    def get(keep):
        out = np.empty((_BATCHES, len(BATCH)))
        for number, chunk in enumerate(plain.do_get(flight.Ticket(b"%d" % _BATCHES))):
            if keep:
                out[number] = chunk.data["v"]

    def write_file():
        with open(folder / "plain", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def timed_upload(db):
        db.sql("DROP ARRAY IF EXISTS x")
        return timed(lambda: db.create("x", data))[0]

    row = table("2 GB in seconds", "Work", "Client", "Embedded", "Compared with", "Its time", "Share of its speed")
    ours, local = (median(timed_upload(db) for _ in range(3)) for db in (remote, embedded))
    for name, theirs in zip(["a bare stream", "one write and fsync"], in_turn([put, write_file], 3), strict=True):
        row("Upload", ours, local, name, theirs, theirs / ours)
    works = [remote["x"].to_numpy, embedded["x"].to_numpy, lambda: get(False), lambda: get(True)]
    ours, local, *others = in_turn(works, 5)
    for name, theirs in zip(["a bare stream", "a bare stream into an array"], others, strict=True):
        row("Download", ours, local, name, theirs, theirs / ours)


def memory(url, server, folder):
    row = table(f"Peak RSS (MB) under a limit of {LIMIT}", "Statement", "Client", "Server, so far")
    for statement in (f"COPY x TO '{folder}/x.npy'", f"COPY y FROM '{folder}/x.npy'"):
        command, environment = [sys.executable, "-c", _CLIENT, url, statement], {**os.environ, "ARRAYDB_TOKEN": TOKEN}
        client = json.loads(subprocess.check_output(command, env=environment))
        row(" ".join(statement.split()[:3:2]), round(client / 1e6), round(peak_resident(server) / 1e6))


def points(plain, remote, embedded):
    def indexed(db):
        x = db["x"]
        return lambda: x[1, 2, 3]

    def queried(db):
        return lambda: db.sql("SELECT v FROM x WHERE d0 = ? AND d1 = ? AND d2 = ?", [1, 2, 3]).fetchall()

    row = table("A point, in microseconds", "Query", "Client", "Embedded", "Bare round trip", "Twice that + embedded")
    for name, query in (("x[1, 2, 3]", indexed), ("SELECT", queried)):
        works = [query(remote), query(embedded), lambda: plain.do_get(flight.Ticket(b"0")).read_all()]
        ours, local, trip = (round(1e6 * each) for each in in_turn(works, 500))
        row(name, ours, local, trip, 2 * trip + local)


def decompositions(remote, embedded):
    row = table("CP at rank 10, in seconds", "Array", "Client", "Embedded", "Ratio")
    for db in (remote, embedded):
        db["small"] = Planted((200, 200, 200), 10, collinearity=0.5)
    for name, size, repeats in (("x", "2 GB", 5), ("small", "64 MB", 21)):
        ours, local = in_turn([lambda db=db, name=name: arraydb.cp(db[name], 10) for db in (remote, embedded)], repeats)
        row(size, ours, local, ours / local)
