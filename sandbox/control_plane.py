"""etcd, the API server, the controller manager and the scheduler, on loopback."""

import datetime
import ipaddress
import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandbox import tools
from sandbox.api import Api
from sandbox.processes import LOOPBACK, daemon, free_ports, wait_for


def write_certificate(certificate: Path, key_file: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpufleet sandbox")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address(LOOPBACK))
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + 30 * day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, sec1 = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    certificate.write_bytes(signed.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, sec1, serialization.NoEncryption()))


def _admission(limit_critical_pods: bool) -> dict[str, Any]:
    """Pod Security as strict as Talos has it and, if asked, GKE's limit on critical pods."""
    critical = {
        "scopeName": "PriorityClass",
        "operator": "In",
        "values": ["system-node-critical", "system-cluster-critical"],
    }
    limits = [{"resource": "pods", "matchScopes": [critical]}] if limit_critical_pods else []
    plugins = {
        "PodSecurity": {
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "defaults": {"enforce": "baseline"},
        },
        "ResourceQuota": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": limits,
        },
    }
    return {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": name, "configuration": body} for name, body in plugins.items()],
    }


class _Programs(ExitStack):
    """The programs that log to one folder. They end together."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, program: str, **flags: object) -> None:
        options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        command = [str(tools.installed() / "bin" / program), *options]
        log = self._folder / f"{program}.log"
        self._started[program] = self.enter_context(daemon(command, log))

    def alive(self) -> bool:
        for program, process in self._started.items():
            if process.poll() is not None:
                log = (self._folder / f"{program}.log").read_text()
                raise tools.SandboxError(f"{program} stopped:\n{log[-2000:]}")
        return True


@contextmanager
def api_server(folder: Path, *, limit_critical_pods: bool = False) -> Iterator[Api]:
    """The API server and its etcd."""
    etcd_port, peer_port, api_port = free_ports(3)
    etcd, peer = f"http://{LOOPBACK}:{etcd_port}", f"http://{LOOPBACK}:{peer_port}"
    certificate, key = folder / "server.crt", folder / "server.key"
    write_certificate(certificate, key)
    api = Api(f"https://{LOOPBACK}:{api_port}", certificate, secrets.token_hex(16))
    (folder / "tokens.csv").write_text(f"{api.token},admin,admin,system:masters\n")
    (folder / "admission.json").write_text(json.dumps(_admission(limit_critical_pods)))

    with _Programs(folder) as programs:
        programs.start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
            unsafe_no_fsync="true",  # The data never outlives the process.
        )
        programs.start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address=LOOPBACK,
            advertise_address=LOOPBACK,
            secure_port=api_port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/16",
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=api.server,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            allow_privileged="true",
            admission_control_config_file=folder / "admission.json",
            # With this and no node lifecycle controller, hand-made Nodes stay schedulable.
            disable_admission_plugins="TaintNodesByCondition",
        )
        wait_for("the API server", lambda: programs.alive() and api.is_ready())
        yield api


@contextmanager
def running_controllers(folder: Path, api: Api) -> Iterator[None]:
    """The controller manager and the scheduler. They log in with the folder's `kubeconfig`."""
    client = {"kubeconfig": folder / "kubeconfig", "leader_elect": "false", "secure_port": 0}
    with _Programs(folder) as programs:
        programs.start("kube-scheduler", **client)
        programs.start(
            "kube-controller-manager",
            controllers="*,-node-lifecycle-controller",
            kube_api_qps=200,
            flex_volume_plugin_dir=folder / "volume-plugins",
            **client,
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        wait_for("the controller manager", lambda: programs.alive() and api.get(account))
        yield


@contextmanager
def control_plane(
    folder: Path, *, limit_critical_pods: bool = False, controllers: bool = True
) -> Iterator[Api]:
    """Also leaves an administrator's kubeconfig in the folder, as `kubeconfig`."""
    with api_server(folder, limit_critical_pods=limit_critical_pods) as api:
        (folder / "kubeconfig").write_text(json.dumps(api.kubeconfig()))
        with running_controllers(folder, api) if controllers else nullcontext():
            yield api
