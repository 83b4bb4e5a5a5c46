"""The control plane's version, and how to raise it."""

import shlex
from collections.abc import Mapping
from typing import Any

from gpufleet.core.values import lookup, mappings_in


def openshift_version(cluster_version: Mapping[str, Any] | None) -> str | None:
    """The newest that is fully rolled out."""
    history = mappings_in(lookup(cluster_version, "status.history"))
    return next((item["version"] for item in history if item.get("state") == "Completed"), None)


def upgrade_advice(cloud: str, cluster: str | None, version: str) -> str:
    """:param cloud: `ibm`, or a platform's family."""
    name = shlex.quote(cluster) if cluster else "<cluster>"
    command = {
        "ibm": f"ibmcloud oc cluster master update --cluster {name} --version {version}_openshift",
        "openshift": f"oc adm upgrade channel stable-{version} && oc adm upgrade --to-latest",
        "eks": f"aws eks update-cluster-version --name {name} --kubernetes-version {version}",
        "gke": f"gcloud container clusters upgrade {name} --master --cluster-version {version}",
        "aks": f"az aks upgrade --name {name} --resource-group <group> --control-plane-only "
        f"--kubernetes-version {version}",
        "talos": f"talosctl upgrade-k8s --nodes <control plane node> --to {version}.<patch>",
    }.get(cloud)
    advice = f"Upgrade the control plane to {version}, but not the old pool's nodes"
    return f"{advice}: {command}" if command else f"{advice}."
