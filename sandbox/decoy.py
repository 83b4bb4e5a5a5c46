"""A listener that poses as the current kubectl context, to show that nothing ever goes there."""

import socket
import threading
from contextlib import suppress
from typing import Any

from sandbox.processes import LOOPBACK


class Decoy:
    def __init__(self) -> None:
        self.visits = 0
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = f"https://{LOOPBACK}:{self._listener.getsockname()[1]}"
        self._listener.settimeout(0.2)
        threading.Thread(target=self._count, daemon=True).start()

    def _count(self) -> None:
        with suppress(OSError):  # The listener was closed.
            while True:
                with suppress(TimeoutError), self._listener.accept()[0]:
                    self.visits += 1

    def as_current_context(self, kubeconfig: dict[str, Any]) -> dict[str, Any]:
        cluster = {"server": self.url}
        context = {"cluster": "decoy", "user": kubeconfig["users"][0]["name"]}
        return {
            **kubeconfig,
            "clusters": [*kubeconfig["clusters"], {"name": "decoy", "cluster": cluster}],
            "contexts": [*kubeconfig["contexts"], {"name": "decoy", "context": context}],
            "current-context": "decoy",
        }

    def close(self) -> None:
        self._listener.close()
