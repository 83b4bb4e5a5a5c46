"""A running cluster with one CPU node, and the environment for the programs that talk to it."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sandbox import shortcuts, tools
from sandbox.api import Api
from sandbox.control_plane import control_plane
from sandbox.crds import Crd
from sandbox.kubelet import Kubelet
from sandbox.processes import output_of, reconciling, wait_for


@dataclass
class Cluster:
    folder: Path
    api: Api
    kubelet: Kubelet

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def env(self) -> dict[str, str]:
        """Built from nothing, so none of the user's credentials, logins or proxies is in it."""
        path = [self.folder / "bin", tools.installed() / "bin", Path(sys.executable).parent]
        return {
            "PATH": os.pathsep.join([*map(str, path), os.defpath]),
            "HOME": str(self.folder),
            "PULUMI_HOME": str(self.folder / ".pulumi"),  # Pulumi pays no heed to HOME.
            "TMPDIR": str(self.folder),
            "KUBECONFIG": str(self.kubeconfig),
            "LANG": "C.UTF-8",
            **(shortcuts.current.env if shortcuts.current else {}),
        }

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return output_of(["kubectl", *arguments], self.env, stdin)

    def apply(self, *manifests: Mapping[str, Any], manager: str = "cluster-admin") -> None:
        for item in manifests:
            self.api.apply(item, manager)

    def install_crds(self, *crds: Crd) -> None:
        self.apply(*(json.loads(crd.text()) for crd in crds))
        for crd in crds:
            path = f"/apis/{crd.group}/{crd.version}/{crd.plural}"
            wait_for(f"the API server to serve {crd.name}", partial(self.api.get, path))


@contextmanager
def running_cluster(
    *, limit_critical_pods: bool = False, kubelet_class: type[Kubelet] = Kubelet
) -> Iterator[Cluster]:
    start = shortcuts.current.control_plane if shortcuts.current else control_plane
    with (
        tempfile.TemporaryDirectory(prefix="gpufleet-sandbox-", ignore_cleanup_errors=True) as name,
        start(Path(name), limit_critical_pods=limit_critical_pods) as api,
        reconciling((kubelet := kubelet_class(api)).sync_pods),
    ):
        kubelet.register("cpu", {})
        yield Cluster(Path(name), api, kubelet)
