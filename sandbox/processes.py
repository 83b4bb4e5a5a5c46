"""Child processes that do not outlive the sandbox."""

import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from sandbox.tools import SandboxError

T = TypeVar("T")

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def daemon(command: Sequence[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # Where there is a setpriv, the kernel ends the child even if we are killed outright.
    setpriv = shutil.which("setpriv")
    guard = [setpriv, "--pdeathsig", "KILL"] if setpriv else []
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*guard, *command],
            env={},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()  # Its data is about to be deleted, so nothing is gained by asking.
        process.wait()


def output_of(command: Sequence[str | Path], env: Mapping[str, str], stdin: str = "") -> str:
    done = subprocess.run(
        command, env=env, input=stdin, text=True, capture_output=True, check=False
    )
    if done.returncode:
        raise SandboxError(f"{Path(command[0]).name} failed: {done.stderr or done.stdout}".strip())
    return done.stdout


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up waiting for {what} after {seconds:.0f} seconds.")
        time.sleep(0.1)
    return found
