"""Waits, during `up`, for the Secret in which Claudie puts a new cluster's kubeconfig.

Claudie's status passes through DONE between the steps of one build, so only the Secret will do.
Pulumi's state holds this module's path and the provider's class name: keep both.
"""

import base64
from contextlib import AbstractContextManager
from typing import Any

import pulumi
from pulumi import dynamic

from gpufleet.base.dynamic import Props, RerunProvider, connected
from gpufleet.base.waiting import wait
from gpufleet.core.values import lookup
from gpufleet.engine.errors import refusal


class KubeconfigWaitProvider(RerunProvider):
    inputs = ("management_kubeconfig", "context", "cluster")

    def create(self, props: Props) -> dynamic.CreateResult:
        cluster, outputs = props["cluster"], dict(props)

        def pending() -> str | None:
            outputs["kubeconfig"] = _kubeconfig(management, cluster)
            return None if outputs["kubeconfig"] else _progress(management, cluster)

        with _management(props) as management:
            if progress := wait(cluster["name"], props["minutes"], pending):
                raise refusal(
                    f"Cluster {cluster['name']!r}",
                    "wait_minutes",
                    f"Its kubeconfig is not in namespace {cluster['claudie_namespace']} after "
                    f"{props['minutes']:g} minutes. Last status: {progress}",
                    "Nothing was undone. Check Claudie's logs, and run pulumi up to wait again.",
                )
        return dynamic.CreateResult(cluster["name"], outputs)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Reads the kubeconfig again, so that a refresh picks up one that Claudie has renewed."""
        with _management(props) as management:
            current = _kubeconfig(management, props["cluster"])
        return dynamic.ReadResult(id_, {**props, "kubeconfig": current or props["kubeconfig"]})


def _management(props: Props) -> AbstractContextManager[Any]:
    return connected({**props, "kubeconfig": props.get("management_kubeconfig")})


def _kubeconfig(management: Any, cluster: dict[str, str]) -> str | None:
    labels = {
        "output": "kubeconfig",
        "cluster": cluster["name"],
        "project": "{namespace}-{name}".format(**cluster),
    }
    found = management.items(
        f"/api/v1/namespaces/{cluster['claudie_namespace']}/secrets",
        labelSelector=",".join(f"claudie.io/{key}={value}" for key, value in labels.items()),
    )
    newest = max(found, key=lambda secret: secret["metadata"]["creationTimestamp"], default=None)
    return base64.b64decode(lookup(newest, "data.kubeconfig") or "").decode() or None


def _progress(management: Any, cluster: dict[str, str]) -> str:
    path = "/apis/claudie.io/v1beta1/namespaces/{namespace}/inputmanifests/{name}".format(**cluster)
    status = lookup(management.get(path), "status") or {}
    own = lookup(status, "clusters", {}).get(cluster["name"], {})
    parts = (status.get("state"), own.get("phase"), own.get("message"))
    return ", ".join(filter(None, parts)) or "Claudie has not picked it up"


class KubeconfigWait(dynamic.Resource, module="gpufleet", name="ClaudieKubeconfig"):
    kubeconfig: pulumi.Output[str]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        hidden = ["kubeconfig", "management_kubeconfig"]
        opts = opts.merge(pulumi.ResourceOptions(additional_secret_outputs=hidden))
        super().__init__(KubeconfigWaitProvider(), name, {**props, "kubeconfig": None}, opts)
