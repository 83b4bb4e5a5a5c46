"""The control plane's version, and how to raise it."""

import shlex
from collections.abc import Mapping
from typing import Any

from gpufleet.core.values import lookup, mappings_in

IBM_UPGRADE = "ibmcloud oc cluster master update --cluster {cluster} --version {version}_openshift"


def openshift_version(cluster_version: Mapping[str, Any] | None) -> str | None:
    """The newest version that is fully rolled out."""
    history = mappings_in(lookup(cluster_version, "status.history"))
    return next((item["version"] for item in history if item.get("state") == "Completed"), None)


def upgrade_advice(command: str | None, cluster: str | None, version: str) -> str:
    """:param command: As in a platform's row."""
    advice = f"Upgrade the control plane to {version}, but not the old pool's nodes"
    name = shlex.quote(cluster) if cluster else "<cluster>"
    return f"{advice}: {command.format(cluster=name, version=version)}" if command else f"{advice}."
