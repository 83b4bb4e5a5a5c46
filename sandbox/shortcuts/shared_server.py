"""One API server and etcd, lent to one sandbox after another."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sandbox.api import Api
from sandbox.control_plane import api_server, running_controllers
from sandbox.shortcuts import sweep


class SharedServer:
    """Each borrower gets new controllers, so that none remembers an earlier borrower's objects."""

    def __init__(self) -> None:
        self.is_lent = False
        self._running = ExitStack()
        self._api: Api | None = None
        self._when_new: sweep.Contents | None = None

    @contextmanager
    def lend(self, folder: Path) -> Iterator[Api]:
        """Does what `control_plane` does."""
        api = self._clean_server()
        (folder / "kubeconfig").write_text(json.dumps(api.kubeconfig()))
        self.is_lent = True
        try:
            with running_controllers(folder, api):
                # By now the API server has made the objects that it adds after it reports ready.
                self._when_new = self._when_new or sweep.lasting_contents(api)
                yield api
        finally:
            self.is_lent = False

    def _clean_server(self) -> Api:
        if self._api and self._when_new and sweep.restore(self._api, self._when_new):
            return self._api
        self.close()
        folder = self._running.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-shared-"))
        self._api = self._running.enter_context(api_server(Path(folder)))
        return self._api

    def close(self) -> None:
        self._api = self._when_new = None
        self._running.close()
