"""HDF5 does not survive a write that fails as it closes a file, so none may reach the disk."""

import errno
import sys

import numpy as np
import pytest

import arraydb
from campaigns import calls

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
EXPORTS = [("x", "x.h5", ""), ("x", "x.nc", ""), ("x", "x.mat", "(version '7.3')"), ("CP(x, rank => 1)", "m.nc", "")]


def export_until_the_last_write(folder, source, name, options):
    """What the export says when the disk fails at its last write, and at the one before."""
    (folder := folder / f"out-{name}").mkdir()
    writes, failing, messages = [], [sys.maxsize], []

    def fault(call):
        writes.extend([call] * (call.kind == "write"))
        return -errno.EIO if call.kind == "write" and len(writes) >= failing[0] else 0

    with arraydb.connect() as db:
        db["x"] = np.ones((3, 4))
        for _ in range(3):
            writes.clear()
            with calls.watching(folder, "before", fault):
                try:
                    db.sql(f"COPY {source} TO '{folder / name}' {options}")
                except arraydb.InputOutputError as error:
                    messages.append(str(error))
            failing[0] = min(failing[0] - 1, len(writes))
    return messages, [each.name for each in folder.iterdir()], (folder / name).read_bytes()[:1024]


@pytest.mark.skipif(not calls.AVAILABLE, reason="needs Linux with glibc, and a C compiler")
def test_a_failure_of_the_last_write_is_an_error(tmp_path):
    with calls.preloaded(tmp_path) as executor:
        for source, name, options in EXPORTS:
            future = executor.submit(export_until_the_last_write, tmp_path.resolve(), source, name, options)
            messages, left, head = future.result()
            assert len(messages) == 2 and left == [name]
            superblock = head[head.index(b"\x89HDF") :]
            assert superblock[11 if superblock[8] >= 2 else 20] == 0, "it is still marked as open"
