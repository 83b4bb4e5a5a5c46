"""The sandbox that `make demo KEEP=1` leaves running, and `make stop`."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.processes import wait_for
from sandbox.tools import SandboxError

# Locked for as long as its process lives, so a stale file never names someone else's process.
_PID_FILE = Path(__file__).parent.parent / ".venv" / "sandbox.pid"


def pid() -> int | None:
    with _PID_FILE.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            return int(file.read())
    return None


@contextmanager
def registered() -> Iterator[None]:
    if pid():
        raise SandboxError("A kept sandbox is still running. Run `make stop` first.")
    with _PID_FILE.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(os.getpid(), file=file, flush=True)
        yield


def detach_and_wait() -> None:
    """Closes the output, which tells the starter that all is ready, and waits to be stopped."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    while True:
        signal.pause()


if __name__ == "__main__":
    if running := pid():
        os.kill(running, signal.SIGTERM)
        wait_for("the sandbox to stop", lambda: pid() is None)
    print("The sandbox is gone." if running else "No sandbox is running.")
