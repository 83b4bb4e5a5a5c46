"""The Kubernetes provider's job, done with kubectl and helm."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path

import yaml

from gpufleet.cluster.kubeconfig import is_contents
from gpufleet.core.values import lookup
from sandbox.processes import output_of
from sandbox.stand_in.server import Properties
from sandbox.tools import SandboxError

_RELEASE = "kubernetes:helm.sh/v3:Release"
_CREATOR = "pulumi-kubernetes"
"""The field manager under which the real provider creates the objects of every stack."""
_LOCAL_ONLY = "The sandbox installs charts from local paths only."
_WHOLE = ("--output=json", "--show-managed-fields")


class Kubernetes:
    """Goes wherever the provider's settings point, as the real one would."""

    def __init__(self, folder: Path, ambient: Mapping[str, str], settings: Properties) -> None:
        kubeconfig = settings.get("kubeconfig") or ambient["KUBECONFIG"]
        if is_contents(kubeconfig):
            path = folder / f"provider-{abs(hash(kubeconfig))}.kubeconfig"
            if not path.exists():
                path.touch(mode=0o600)
                path.write_text(kubeconfig)
            kubeconfig = str(path)
        self._env = {**ambient, "KUBECONFIG": kubeconfig}
        self._context = settings.get("context", "")
        self._upserts = settings.get("upsertExistingObjects") == "true"

    def invoke(self, token: str, args: Properties) -> Properties:
        if token != "kubernetes:helm:template":
            raise SandboxError(f"The stand-in has no function {token}.")
        options = json.loads(args["jsonOpts"])
        if "path" not in options:
            raise SandboxError(_LOCAL_ONLY)
        arguments = (options["release_name"], options["path"], "--values=-", "--dry-run=server")
        printed = self._helm(options, "template", *arguments, stdin=json.dumps(options["values"]))
        return {"result": [item for item in yaml.safe_load_all(printed) if item]}

    def replaced_by(self, token: str) -> tuple[str, ...]:
        return (
            ("name", "namespace") if token == _RELEASE else ("metadata.name", "metadata.namespace")
        )

    def write(
        self, token: str, name: str, inputs: Properties, old: Properties | None
    ) -> Properties:
        if token == _RELEASE:
            if "repositoryOpts" in inputs or "://" in inputs["chart"]:
                raise SandboxError(_LOCAL_ONLY)
            verb = "upgrade" if old else "install"
            # The real provider has Helm 3 in it, which applies on the client's side.
            options = ["--values=-", "--server-side=false"]
            options += ["--replace"] if inputs.get("replace") and not old else []
            options += [] if inputs.get("skipAwait") else ["--wait=legacy"]
            values = json.dumps(inputs.get("values", {}))
            self._helm(inputs, verb, inputs["name"], inputs["chart"], *options, stdin=values)
            return {"id": f"{inputs['namespace']}/{inputs['name']}"}
        manager = old["__fieldManager"] if old else f"stand-in-{secrets.token_hex(4)}"
        is_patch = token.endswith("Patch")
        if old and not is_patch:
            self._inherit_fields(inputs, manager)
        if old or is_patch or self._upserts:
            written = self._apply(inputs, manager)
        else:
            written = self._kubectl(inputs, "create", f"--field-manager={_CREATOR}", *_WHOLE)
        metadata = json.loads(written)["metadata"]
        try:
            self._wait(inputs)
        except SandboxError:
            # The real provider records a half-made object, which this one has no way to do.
            if not old:
                self._kubectl(_identity(inputs), "delete")
            raise
        return {"id": metadata["name"], "metadata": metadata, "__fieldManager": manager}

    def _wait(self, manifest: Properties) -> None:
        annotations = manifest["metadata"].get("annotations") or {}
        if wanted := annotations.get("pulumi.com/waitFor"):
            seconds = annotations.get("pulumi.com/timeoutSeconds", "600")
            self._kubectl(manifest, "wait", f"--for={wanted}", f"--timeout={seconds}s")

    def delete(self, token: str, state: Properties) -> None:
        if token == _RELEASE:
            self._helm(state, "uninstall", state["name"], "--wait=legacy")
        elif token.endswith("Patch"):
            self._apply(_identity(state), state["__fieldManager"])
        else:
            self._kubectl(_identity(state), "delete", "--ignore-not-found")

    def _apply(self, manifest: Properties, manager: str) -> str:
        annotations = manifest["metadata"].get("annotations") or {}
        force = f"--force-conflicts={annotations.get('pulumi.com/patchForce', 'false')}"
        options = (f"--field-manager={manager}", force, *_WHOLE)
        return self._kubectl(manifest, "apply", "--server-side", *options)

    def _inherit_fields(self, manifest: Properties, manager: str) -> None:
        """Hands the fields that were set at creation to the manager that applies from now on."""
        live = self._kubectl(_identity(manifest), "get", "--ignore-not-found", *_WHOLE)
        entries = lookup(json.loads(live or "{}"), "metadata.managedFields") or []
        for entry in (it for it in entries if it["manager"] == _CREATOR):
            entry |= {"manager": manager, "operation": "Apply"}
            patch = json.dumps({"metadata": {"managedFields": entries}})
            self._kubectl(_identity(manifest), "patch", "--type=merge", f"--patch={patch}")

    def _kubectl(self, manifest: Properties, *arguments: str) -> str:
        command = ["kubectl", f"--context={self._context}", *arguments, "--filename=-"]
        return output_of(command, self._env, json.dumps(manifest))

    def _helm(self, release: Properties, *arguments: str, stdin: str = "") -> str:
        target = [f"--kube-context={self._context}", f"--namespace={release['namespace']}"]
        return output_of(["helm", *arguments, *target, "--timeout=2m"], self._env, stdin)


def _identity(state: Properties) -> Properties:
    metadata = {
        key: value for key, value in state["metadata"].items() if key in ("name", "namespace")
    }
    return {"apiVersion": state["apiVersion"], "kind": state["kind"], "metadata": metadata}
