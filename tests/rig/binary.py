"""Runs the binary that GEMINGA_BIN names."""

import itertools
import os
import random
import signal
import socket
import subprocess
from pathlib import Path

from rig.waiting import PATIENCE_SECONDS, until

BINARY = str(Path(os.environ.get("GEMINGA_BIN") or Path(__file__).parents[2] / "target/debug/geminga").resolve())

# Each of pytest's workers has its own, and takes them in turn, since one that is free may be about to be used.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
OWN_PORTS = range(9200 + WORKER, 10_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
NEXT_PORTS = itertools.cycle(random.SystemRandom().sample(OWN_PORTS, len(OWN_PORTS)))


def tethered(command, when_orphaned):
    """The command, made to get the signal `when_orphaned` if pytest dies. It keeps the process id of the child."""
    # Not `preexec_fn`: Python that runs after a fork can wait for ever on a lock that a client's thread held.
    # A shell that starts pytest in the background has it ignore SIGINT, and children would too.
    return ["env", "--default-signal=INT", "setpriv", "--pdeathsig", when_orphaned.name, "--", *map(str, command)]


def popen(args, when_orphaned, env=None, **options):
    """The child is tethered, and gets no GEMINGA_* variable but those in `env`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GEMINGA_")}
    return subprocess.Popen(tethered([BINARY, *args], when_orphaned), env=inherited | (env or {}), **options)


def attempt(*args, env=None, stdin=""):
    """Runs a command to its end, whether or not it succeeds."""
    pipe = subprocess.PIPE
    with popen(args, signal.SIGTERM, env, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as child:
        try:
            stdout, stderr = child.communicate(stdin, timeout=2 * PATIENCE_SECONDS)
        finally:
            child.kill()
    return subprocess.CompletedProcess(args, child.returncode, stdout, stderr)


def geminga(*args, **options):
    """The stdout of a command that must succeed."""
    done = attempt(*args, **options)
    assert done.returncode == 0, f"geminga {' '.join(map(str, args))} exited with {done.returncode}:\n{done.stderr}"
    return done.stdout


def refusal(*args, **options):
    """The stderr of a command that must fail with an error of its own, and print no result."""
    done = attempt(*args, **options)
    assert done.returncode in (1, 2), f"exit {done.returncode}:\n{done.stdout}{done.stderr}"
    assert done.stdout == ""
    return done.stderr


def spare_ports(count):
    """Free ports below those of local clusters and outgoing connections, so they stay free across a restart."""
    ports = []
    for port in itertools.islice(NEXT_PORTS, len(OWN_PORTS)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError(f"cannot find {count} free ports")


class Process:
    """A server in the background, with its output in a file."""

    def __init__(self, log, *args, env=None):
        self.log_path, self.args, self.env = log, args, env
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self.child = popen(self.args, signal.SIGKILL, self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def until(self, what, condition):
        """As `until`, but fails at once if the process ends."""

        def alive_and_true():
            assert self.child.poll() is None, f"it exited with {self.child.returncode}:\n{self.log()}"
            return condition()

        return until(what, alive_and_true)

    def stop(self, how=signal.SIGKILL):
        """Returns its exit status."""
        self.child.send_signal(how)
        return self.child.wait(PATIENCE_SECONDS)


def with_flags(argv, **flags):
    """A node's arguments, without the program, and with other values for some flags."""
    args = list(argv[1:])
    for name, value in flags.items():
        args[args.index("--" + name.replace("_", "-")) + 1] = str(value)
    return args


def flag(argv, name):
    return argv[argv.index(name) + 1]
