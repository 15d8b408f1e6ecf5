import os
import signal
import sys
from contextlib import nullcontext, suppress
from functools import partial
from time import monotonic

import pexpect
import pyte
import pytest

import arraydb
from arraydb.language.statement_help import SAMPLES
from serving import serving

PATIENCE_SECONDS = 60
TOKEN = "a-token-for-the-shell"
ASKING = "\x1b[?2004h"  # The editor turns bracketed paste on for each prompt.


class Terminal:
    """The real program in a pseudo-terminal of 80 columns, and the screen that its output draws."""

    def __init__(self, folder, *arguments):
        self.screen, self.raw, self.history = pyte.Screen(80, 50), "", folder / "history"
        self._stream = pyte.Stream(self.screen)
        ours = {"TERM": "xterm", "ARRAYDB_HISTORY": str(self.history), "ARRAYDB_TOKEN": TOKEN}
        others = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.process = pexpect.spawn(
            sys.executable,
            ["-m", "arraydb", *arguments],
            cwd=folder,
            env=others | ours,
            dimensions=(50, 80),
            encoding="utf-8",
            # A suite that runs as a background job ignores SIGINT, and so would its children.
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        )
        self.process.delaybeforesend = None
        self.screen.write_process_input = self.process.send

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def until(self, condition):
        deadline = monotonic() + PATIENCE_SECONDS  # A progress bar never falls silent.
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while not condition() and monotonic() < deadline:
                self._read()
        assert condition(), f"the screen stayed at:\n{self.text}"

    def type(self, keys, until):
        self.process.send(keys)
        self.until(lambda: until in self.text)

    def submit(self, keys):
        """The screen once the next prompt is there."""
        asked = self.raw.count(ASKING)
        self.process.send(keys)
        self.until(lambda: self.raw.count(ASKING) > asked and self.text.endswith("arraydb>"))
        return self.text

    def run(self, line):
        """What a line of input prints."""
        self.clear()
        lines = self.submit(line + "\r").split("\n")[1:-1]
        return "\n".join(lines[len(f"arraydb> {line}") // 80 :])

    def clear(self):
        self.process.send("\x0c")
        self.until(lambda: self.text == "arraydb>")

    def finish(self):
        """The exit status."""
        with pytest.raises(pexpect.EOF):
            while True:
                self._read()
        return self.process.wait()

    def _read(self):
        output = self.process.read_nonblocking(1 << 16, timeout=PATIENCE_SECONDS)
        self.raw += output
        self._stream.feed(output)


@pytest.fixture
def start(tmp_path):
    started = []

    def begin(*arguments):
        started.append(Terminal(tmp_path, *arguments))
        return started[-1]

    yield begin
    for each in started:
        each.process.close(force=True)


@pytest.fixture(scope="module", params=["local", "served"])
def shell(request, tmp_path_factory):
    """One for many tests, on the arrays of `.help samples`."""
    folder = tmp_path_factory.mktemp("shell")
    with arraydb.connect(folder / "lab.adb") as db:
        db.sql(SAMPLES)
    with serving(folder / "lab.adb", token=TOKEN) if request.param == "served" else nullcontext() as server:
        terminal = Terminal(folder, server.url if server else "lab.adb")
        try:
            terminal.submit("")
            yield terminal
            terminal.process.sendeof()
            assert terminal.finish() == 0 and "Traceback" not in terminal.raw
        finally:
            terminal.process.close(force=True)
