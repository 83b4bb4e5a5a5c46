"""The sandbox's own, all-powerful access to its API server."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import urllib3

from sandbox.processes import wait_for
from sandbox.tools import SandboxError


class Api:
    def __init__(self, server: str, certificate: Path, token: str) -> None:
        self.server = server
        self.certificate = certificate
        self.token = token
        self._pool = urllib3.PoolManager(
            ca_certs=str(certificate), retries=False, timeout=60, maxsize=8
        )

    def request(self, method: str, path: str, body: Any = None, kind: str = "json") -> Any:
        """The answer, or None if the object does not exist."""
        response = self._pool.request(
            method,
            self.server + path,
            body=None if body is None else json.dumps(body),
            headers={
                "Authorization": f"Bearer {self.token}",
                "Content-Type": f"application/{kind}",
            },
        )
        if response.status == 404:
            return None
        if response.status >= 400:
            raise SandboxError(f"{method} {path}: {response.data.decode()}")
        return json.loads(response.data) if response.data.startswith(b"{") else response.data

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def items(self, path: str) -> list[Any]:
        return list((self.get(path) or {}).get("items") or [])

    def patch(self, path: str, changes: Mapping[str, Any]) -> Any:
        return self.request("PATCH", path, changes, "merge-patch+json")

    def apply(self, item: Mapping[str, Any], manager: str) -> None:
        """Does what `kubectl apply --server-side` does."""
        version, metadata = item["apiVersion"], item["metadata"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def served() -> Any:
            kinds = (self.get(root) or {}).get("resources", [])
            whole = (it for it in kinds if "/" not in it["name"])
            return next((it for it in whole if it["kind"] == item["kind"]), None)

        kind = wait_for(f"the API server to serve {item['kind']}", served, seconds=10)
        within = f"/namespaces/{metadata.get('namespace', 'default')}" if kind["namespaced"] else ""
        path = f"{root}{within}/{kind['name']}/{metadata['name']}"
        query = f"fieldManager={manager}&fieldValidation=Strict"
        if not self.request("PATCH", f"{path}?{query}", item, "apply-patch+yaml"):
            raise SandboxError(f"PATCH {path}: its namespace or its kind does not exist.")

    def is_ready(self) -> bool:
        try:
            return bool(self.get("/readyz"))
        except (urllib3.exceptions.HTTPError, SandboxError):
            return False

    def kubeconfig(self, token: str | None = None) -> dict[str, Any]:
        cluster = {
            "server": self.server,
            "certificate-authority": str(self.certificate),
            "disable-compression": True,  # On loopback it only costs processor time.
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token or self.token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
