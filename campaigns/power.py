"""Cut the power at a random call. What was acknowledged survives, and the write under way is whole or absent.

Every call is recorded at the C library, so LMDB is not assumed to commit atomically: its page writes, its fdatasync
and its O_DSYNC write of the meta page go to the same unreliable disk (disk.py) as all others.
"""

import random
from bisect import bisect_right
from collections import Counter
from pathlib import Path

from .calls import preloaded, watching
from .disk import Disk
from .expected import check_recovery, trial
from .workload import Workload, connect

COUNT = 1000
PATH = "new/lab.adb"  # The folder above the database has to survive too.
_STEPS, _LOSSES_PER_RECORDING = 9, 20
SYNCS = {"segment": "*.seg", "array's folder": "arrays/*", "arrays": "arrays", "catalog": "*.mdb", "parent": "new"}
"""What may be `omitted` from the record, as if the code never synced it, to show that the campaign would notice."""


def run(count, seed, folder):
    with preloaded(folder) as executor:
        return executor.submit(lose_power, count, seed, folder.resolve()).result()


def lose_power(count, seed, folder, omitted=None):
    outcomes, recording = Counter(), None
    for each in range(seed, seed + count):
        with trial(f"seed {each}", folder / f"trial-{each}") as own:
            if recording is None or each % _LOSSES_PER_RECORDING == 0:
                recording = record(each // _LOSSES_PER_RECORDING, own, omitted)
            disk, kinds, ends, states = recording
            chance = random.Random(each)
            aim = chance.randrange(len(ends))
            # The instant after an acknowledgement is the one at which a missing sync shows best.
            moment = ends[aim] if chance.random() < 0.1 else chance.randint(ends[aim - 1] if aim else 0, ends[aim])
            share = chance.choice([0, 0.3, 0.7, 0.95])
            (root := own / "afterwards").mkdir()
            for path, data in disk.survivors(moment, lambda: chance.random() < share).items():  # noqa: B023
                (root / path).mkdir() if data is None else (root / path).write_bytes(data)
            done = bisect_right(ends, moment)
            between = moment in ends
            with connect(root / PATH) as db:
                landed = check_recovery(db, *states[done : done + (1 if between else 2)])
            outcomes.update(["just after an acknowledgement" if between else kinds[done]])
            outcomes.update(["of which committed"] * landed)
    return outcomes


def record(seed, folder, omitted):
    """The disk, and for each step its kind and the number of changes at its end; and the states before each."""
    workload, root = Workload(seed, folder), folder / "recorded"
    root.mkdir()
    steps, disk = [workload.step() for _ in range(_STEPS)], Disk(root)

    def note(call):
        if not (omitted and call.kind == "fsync" and Path(call.path).match(SYNCS[omitted])):
            disk.record(call)

    with watching(root, "after", note), connect(root / PATH) as db:
        ends = [len(disk.changes)]
        for step in steps:
            step.act(db)
            ends.append(len(disk.changes))
    real = {path.relative_to(root): None if path.is_dir() else path.read_bytes() for path in root.rglob("*")}
    replayed = disk.survivors(len(disk.changes), lambda: True)
    missed = [path for path in real | replayed if real.get(path, 0) != replayed.get(path, 0)]
    assert not missed, f"the record misses calls on {missed}"
    return disk, ["creation", *(step.kind for step in steps)], ends, [{}, {}, *(step.after for step in steps)]
