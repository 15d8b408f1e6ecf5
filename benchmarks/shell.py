"""The time from starting `arraydb` in a terminal to its prompt, and to the answer of a statement typed at once."""

import os
import sys
import time
from statistics import median

import pexpect

from .measure import scratch_folder, table


def start(folder):
    environment = {**os.environ, "TERM": "xterm", "ARRAYDB_HISTORY": str(folder / "history")}
    environment["PROMPT_TOOLKIT_NO_CPR"] = "1"  # Unlike a terminal, this never says where the cursor is.
    began = time.perf_counter()
    with pexpect.spawn(sys.executable, ["-m", "arraydb", str(folder / "lab.adb")], env=environment) as shell:
        shell.delaybeforesend = None
        shell.expect_exact("arraydb>")
        prompt = time.perf_counter() - began
        shell.send("SELECT 6 * 7000;\r")
        shell.expect_exact("42000")
        answer = time.perf_counter() - began
        shell.send(".quit\r")
        shell.expect(pexpect.EOF)
    return prompt, answer


def main():
    with scratch_folder(0) as folder:
        start(folder)
        times = zip(*(start(folder) for _ in range(11)), strict=True)
        table("The shell, in milliseconds from its start", "Prompt", "First answer")(*(1000 * median(t) for t in times))
