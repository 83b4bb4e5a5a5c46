"""What a process that runs many sandboxes, such as a test worker, needs to pay for only once."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

from sandbox.api import Api
from sandbox.control_plane import control_plane
from sandbox.processes import GO_SETTINGS
from sandbox.shortcuts import key_service
from sandbox.shortcuts.shared_server import SharedServer
from sandbox.shortcuts.warm_python import fork_servers, warm_python


class Shortcuts:
    """Starts each of its parts when a sandbox first needs it."""

    stack_options = (f"--secrets-provider={key_service.PROVIDER}",)

    def __init__(self, running: ExitStack) -> None:
        self._running = running
        self._server = running.enter_context(closing(SharedServer()))
        self._virtualenvs: dict[str, Path] = {}

    def control_plane(
        self, folder: Path, *, limit_critical_pods: bool = False
    ) -> AbstractContextManager[Api]:
        # The limit is a flag of the API server, and too few tests need it to keep a second one.
        if limit_critical_pods or self._server.is_lent:
            return control_plane(folder, limit_critical_pods=limit_critical_pods)
        return self._server.lend(folder)

    def virtualenv(self, original: str = sys.prefix) -> Path:
        """Takes the place of a virtual environment that has our SDKs, and any gpufleet."""
        if original not in self._virtualenvs:
            self._virtualenvs[original] = warm_python(self._fork_servers, Path(original))
        return self._virtualenvs[original]

    @cached_property
    def _fork_servers(self) -> Path:
        folder = self._running.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-python-"))
        return self._running.enter_context(fork_servers(Path(folder)))

    @cached_property
    def env(self) -> dict[str, str]:
        """Added to the environment of Pulumi and the other clients."""
        return GO_SETTINGS | self._running.enter_context(key_service.serve())


current: Shortcuts | None = None


def python() -> Path:
    """Our Python. With the shortcuts, it forks for gpufleet's command and its plugin."""
    return current.virtualenv() / "bin/python" if current else Path(sys.executable)


@contextmanager
def taken() -> Iterator[None]:
    """Every sandbox that starts inside this block takes the shortcuts."""
    global current
    outer = current
    with ExitStack() as running:
        # The workers already fill the cores, so a Go program's second thread would only spin.
        running.enter_context(patch.dict(GO_SETTINGS, GOMAXPROCS="1"))
        current = Shortcuts(running)
        try:
            yield
        finally:
            current = outer
