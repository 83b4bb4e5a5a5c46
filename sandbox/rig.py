"""The real Pulumi CLI, wired to a sandbox cluster and the stand-in providers."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from gpufleet.core import yaml_text
from sandbox import new_engine, real_provider, shortcuts
from sandbox.cluster import Cluster, running_cluster
from sandbox.decoy import Decoy
from sandbox.kubelet import Kubelet
from sandbox.stand_in import charts as stand_in_charts
from sandbox.stand_in import clouds
from sandbox.stand_in.kubernetes import Kubernetes
from sandbox.stand_in.server import serve
from sandbox.tools import SandboxError, installed

_LOGIN_COMMANDS = ("aws", "gke-gcloud-auth-plugin", "kubelogin")


@dataclass
class Rig:
    cluster: Cluster
    clouds: clouds.Clouds
    decoy: Decoy
    env: dict[str, str]
    real_provider: Path | None

    def use_new_engine(self) -> None:
        """Runs the newer Pulumi from now on. `make engine` must have built it."""
        if not (built := new_engine.find()):
            raise SandboxError("The newer Pulumi engine is not built. Run `make engine`.")
        # Pulumi warns about a language host that is not beside it.
        beside = self.cluster.folder / "bin"
        for program in [*built.iterdir(), *(installed() / "bin").glob("pulumi-*")]:
            (beside / program.name).symlink_to(program)
        self.env["PULUMI_DISABLE_REGISTRY_RESOLVE"] = "true"

    def project(self, name: str, stack: str, python: str = sys.prefix) -> "Stack":
        """An empty project with one stack, run in the virtual environment at `python`."""
        folder = self.cluster.folder / "projects" / name / stack
        folder.mkdir(parents=True)
        (folder / "Pulumi.yaml").write_text(yaml_text.dump({"name": name}))
        created = Stack(self, folder, stack)
        created.use_python(python, may_fork=python == sys.prefix)
        options = shortcuts.current.stack_options if shortcuts.current else ()
        created.pulumi("stack", "init", stack, *options)
        return created


@dataclass
class Stack:
    rig: Rig
    folder: Path
    name: str

    @property
    def config_file(self) -> Path:
        return self.folder / f"Pulumi.{self.name}.yaml"

    @property
    def config(self) -> dict[str, Any]:
        return dict(yaml_text.load_all(self.config_file.read_text())[0].get("config", {}))

    def configure(self, config: Mapping[str, Any]) -> None:
        (settings,) = yaml_text.load_all(self.config_file.read_text())
        self.config_file.write_text(yaml_text.dump({**settings, "config": dict(config)}))

    def use_python(self, python: str, *, may_fork: bool = True) -> None:
        """Runs the program in the virtual environment at `python` from now on."""
        if shortcuts.current and may_fork:
            python = str(shortcuts.current.virtualenv(python))
        file = self.folder / "Pulumi.yaml"
        (project,) = yaml_text.load_all(file.read_text())
        runtime = {"name": "python", "options": {"virtualenv": python}}
        file.write_text(yaml_text.dump({**project, "runtime": runtime}))

    def pulumi(self, *arguments: str, show: bool = False) -> str:
        """Returns what it printed, unless it is shown as it comes."""
        done = subprocess.run(
            ["pulumi", *arguments],
            cwd=self.folder,
            env={**self.rig.env, "TERM": os.environ.get("TERM", "dumb")},
            stdin=None if show else subprocess.DEVNULL,
            capture_output=not show,
            text=True,
            check=False,
        )
        if done.returncode:
            printed = "" if show else f"\n{done.stdout}{done.stderr}"
            raise SandboxError(f"pulumi {arguments[0]} failed.{printed}")
        return done.stdout or ""

    def start(self, *arguments: str, output: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
        """In a session of its own, with its plugins, so that a test can kill them all."""
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            ["pulumi", *arguments],
            cwd=self.folder,
            env=self.rig.env,
            stdin=quiet,
            stdout=output or quiet,
            stderr=output or quiet,
            start_new_session=True,
        )

    def up(self, *, show: bool = False) -> str:
        return self.pulumi("up", "--yes", "--skip-preview", show=show)

    def destroy(self, *, show: bool = False) -> str:
        return self.pulumi("destroy", "--yes", "--skip-preview", "--suppress-outputs", show=show)

    def pending(self) -> list[tuple[str, str]]:
        """What an `up` would change, as operation and resource name."""
        steps = json.loads(self.pulumi("preview", "--json")).get("steps", [])
        return [(s["op"], s["urn"].rpartition("::")[2]) for s in steps if s["op"] != "same"]

    def outputs(self) -> dict[str, Any]:
        return dict(json.loads(self.pulumi("stack", "output", "--json")))


def _chart(variable: str, stand_in: Callable[[], Path]) -> str:
    if given := os.environ.get(variable):
        if not Path(given).exists():
            raise SandboxError(f"{variable} names {given}, which does not exist.")
        return str(Path(given).resolve())
    return str(stand_in())


def _write_login_commands(cluster: Cluster) -> None:
    credential = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "kind": "ExecCredential",
        "status": {"token": cluster.api.token},
    }
    for name in _LOGIN_COMMANDS:
        script = cluster.folder / "bin" / name
        script.write_text(f"#!/bin/sh\necho {shlex.quote(json.dumps(credential))}\n")
        script.chmod(0o700)


@contextmanager
def running_rig(
    *,
    limit_critical_pods: bool = False,
    use_stand_in: bool = False,
    kubelet_class: type[Kubelet] = Kubelet,
) -> Iterator[Rig]:
    """:param use_stand_in: For Kubernetes too, even if the real provider is installed."""
    with ExitStack() as running:
        cluster = running.enter_context(
            running_cluster(limit_critical_pods=limit_critical_pods, kubelet_class=kubelet_class)
        )
        folder = cluster.folder
        for name in ("bin", "state"):
            (folder / name).mkdir()
        _write_login_commands(cluster)
        decoy = running.enter_context(closing(Decoy()))
        ambient = folder / "kubeconfig-with-decoy"
        ambient.write_text(json.dumps(decoy.as_current_context(cluster.api.kubeconfig())))
        env = {
            **cluster.env,
            # Two files, as many people have.
            "KUBECONFIG": os.pathsep.join([str(ambient), str(cluster.kubeconfig)]),
            "PULUMI_BACKEND_URL": f"file://{folder / 'state'}",
            "PULUMI_CONFIG_PASSPHRASE": "sandbox",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_DEV": "true",  # Silences warnings about the versions of the providers.
            "AWS_EC2_METADATA_DISABLED": "true",
            "GPUFLEET_WAIT_MINUTES": "2.5",  # Just over the time in which an operator polls.
            "GPUFLEET_SANDBOX": "true",  # Elsewhere, gpufleet ignores the next three.
            "GPUFLEET_CHART": _chart("GPUFLEET_CHART", lambda: stand_in_charts.operator(folder)),
            "GPUFLEET_PLUGIN_CHART": _chart(
                "GPUFLEET_PLUGIN_CHART", lambda: stand_in_charts.device_plugin(folder)
            ),
            "GPUFLEET_AUTOSCALER_CHART": _chart(
                "GPUFLEET_AUTOSCALER_CHART", lambda: stand_in_charts.autoscaler(folder)
            ),
        }
        cloud = clouds.Clouds(cluster.api, cluster.kubelet)
        ports = dict.fromkeys(clouds.PACKAGES, running.enter_context(serve(lambda _: cloud)))
        plugin = None if use_stand_in else real_provider.find()
        if plugin:
            (folder / "bin" / real_provider.NAME).symlink_to(plugin)
        else:
            ports["kubernetes"] = running.enter_context(serve(partial(Kubernetes, folder, env)))
        env["PULUMI_DEBUG_PROVIDERS"] = ",".join(f"{name}:{port}" for name, port in ports.items())
        yield Rig(cluster, cloud, decoy, env, plugin)
