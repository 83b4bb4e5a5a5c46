"""Runs the real Kueue with its webhooks, which `make kueue` builds with Go."""

import base64
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import urllib3

from gpufleet.core.kube.objects import manifest
from sandbox import crds, go_build
from sandbox.cluster import Cluster
from sandbox.control_plane import write_certificate
from sandbox.processes import LOOPBACK, daemon, free_ports, wait_for
from sandbox.tools import SandboxError

NOT_BUILT = "It needs Kueue. Run `make kueue`, which needs Go."
_SOURCE = Path(__file__).parent / "kueue_module"
_METRICS_CERTIFICATES = '"/etc/kueue/metrics/certs"'
_ADMISSION = "admissionregistration.k8s.io/v1"
_HOOKED = [("batch", "v1", "job")] + [
    ("kueue.x-k8s.io", "v1beta2", kind) for kind in ("clusterqueue", "resourceflavor", "workload")
]


def find() -> Path | None:
    built = go_build.folder_for(_SOURCE) / "kueue"
    return built if built.is_file() else None


@contextmanager
def running_kueue(cluster: Cluster) -> Iterator[None]:
    """Installs Kueue's kinds, and runs it with its default settings for Jobs."""
    if not (program := find()):
        raise SandboxError(NOT_BUILT)
    cluster.install_crds(*crds.KUEUE, *crds.KUEUE_INTERNALS)
    folder = cluster.folder / "kueue"
    folder.mkdir()
    write_certificate(folder / "tls.crt", folder / "tls.key")
    webhook_port, health_port = free_ports(2)
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{health_port}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": webhook_port, "certDir": str(folder)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": False, "MultiKueue": False},
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = [str(program), f"--config={folder / 'config.json'}", "--zap-log-level=2"]
    env, log = {"KUBECONFIG": str(cluster.kubeconfig), "CERTS": str(folder)}, folder / "log"
    with daemon(command, log, env) as process:

        def is_ready() -> bool:
            if process.poll() is not None:
                raise SandboxError(f"Kueue stopped:\n{log.read_text()[-2000:]}")
            with suppress(urllib3.exceptions.HTTPError):
                address = f"http://{LOOPBACK}:{health_port}/readyz"
                return urllib3.request("GET", address, retries=False).status == 200
            return False

        wait_for("Kueue", is_ready)
        hooks = [_webhooks(action, webhook_port, folder) for action in ("mutate", "validate")]
        cluster.apply(*hooks)
        try:
            yield
        finally:
            for item in hooks:
                cluster.api.request("DELETE", f"/apis/{_ADMISSION}/{item['kind'].lower()}s/kueue")


def _webhooks(action: str, port: int, folder: Path) -> dict[str, Any]:
    is_mutating = action == "mutate"
    authority = base64.b64encode((folder / "tls.crt").read_bytes()).decode()
    start = f"https://{LOOPBACK}:{port}/{action}"
    hooks = [
        {
            "name": f"{kind}.kueue.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"{start}-{path}", "caBundle": authority},
            "rules": [
                {
                    "apiGroups": [group],
                    "apiVersions": [version],
                    "resources": [f"{kind}s"],
                    "operations": ["CREATE"] if is_mutating else ["CREATE", "UPDATE"],
                }
            ],
        }
        for group, version, kind in _HOOKED
        for path in [f"{group}-{version}-{kind}".replace(".", "-")]
    ]
    kind = f"{'Mutating' if is_mutating else 'Validating'}WebhookConfiguration"
    return manifest(_ADMISSION, kind, "kueue", webhooks=hooks)


def _move_certificates(folder: Path) -> None:
    """Copies Kueue's `main`, with one edit: outside a pod it cannot have its folder under /etc."""
    locate = ["go", "list", "-f", "{{.Dir}}", "sigs.k8s.io/kueue/cmd/kueue"]
    original = Path(subprocess.check_output(locate, cwd=folder, text=True).strip())
    text = (original / "main.go").read_text()
    (folder / "main.go").write_text(text.replace(_METRICS_CERTIFICATES, 'os.Getenv("CERTS")'))


def _build() -> Path:
    # With the upgrader's flags, Go reuses the packages that they have in common.
    flags = ("-gcflags=all=-N -l", "-ldflags=-s -w", "-o", "bin/kueue", ".")
    return go_build.build(_SOURCE, *flags, prepare=_move_certificates, CGO_ENABLED="0") / "kueue"


if __name__ == "__main__":
    if not (kueue := find()):
        if not shutil.which("go"):
            sys.exit("Building Kueue needs Go. Without it, its tests are skipped.")
        print("Building Kueue; a first build takes about three minutes.", flush=True)
        kueue = _build()
    print(f"Kueue: {kueue}")
