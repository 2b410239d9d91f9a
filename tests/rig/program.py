"""The Java and Go programs of tests/compat, which `make compat` builds."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from rig.binary import tethered
from rig.waiting import PATIENCE_SECONDS


def built(name):
    return Path(os.environ.get("COMPAT_DIR") or pytest.fail("run these tests with `make compat`")) / name


def java(jars, main_class):
    """The command that runs a class with one folder of jars."""
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-Xlog:disable"]
    command += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [*command, "-cp", f"{built('classes')}:{built(jars)}/*", main_class]


class Program:
    """A child that answers each line of its input with a line."""

    def __init__(self, log, *argv):
        self.log, self.log_start = log, 0
        with log.open("wb") as stderr:
            self.child = subprocess.Popen(
                tethered(argv, signal.SIGKILL),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                bufsize=0,
            )

    def expect(self, wanted):
        # The program's own waits end first, and say what they were for.
        has_spoken, _, _ = select.select([self.child.stdout], [], [], 3 * PATIENCE_SECONDS)
        answer = self.child.stdout.readline().decode().strip() if has_spoken else None
        log = self.log.read_text(errors="replace")
        news, self.log_start = log[self.log_start :], len(log)
        if answer != wanted:
            pytest.fail(f"{self.log.stem} said {answer!r} in place of {wanted!r}:\n{news}", pytrace=False)

    def ask(self, line, wanted):
        with suppress(BrokenPipeError):
            self.child.stdin.write(f"{line}\n".encode())
        self.expect(wanted)

    def finish(self, wanted):
        self.child.stdin.close()
        self.expect(wanted)

    def close(self):
        with self.child:
            self.child.kill()
