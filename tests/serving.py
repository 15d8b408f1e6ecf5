"""A real server process, on loopback."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SERVE = [sys.executable, "-c", "import sys; from arraydb.shell.cli import main; main(['serve', *sys.argv[1:]])"]


@dataclass
class Running:
    url: str
    token: str
    process: subprocess.Popen
    log_file: Path

    def log(self):
        return self.log_file.read_text()


def environment(token):
    others = {name: value for name, value in os.environ.items() if name != "ARRAYDB_TOKEN"}
    return others if token is None else {**others, "ARRAYDB_TOKEN": token}


@contextmanager
def serving(folder, *options, token="a-token-for-tests", prelude=""):
    """Serve the database in `folder` on a free port. With `token=None` the server finds or makes its own."""
    command = [*SERVE[:-1], f"{prelude}\n{SERVE[-1]}", str(folder), "--port", "0", *map(str, options)]
    with (
        tempfile.NamedTemporaryFile("ab", suffix=".log") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment(token)) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line.startswith("Listening on "), Path(log.name).read_text()
            yield Running(line.split()[-1], token or Path(folder, "token").read_text().strip(), process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
