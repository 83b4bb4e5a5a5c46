"""Reads how a cluster's Karpenter is set up."""

import json

from gpufleet.cluster.client import Reader
from gpufleet.core.kube.objects import DEPLOYMENTS
from gpufleet.core.values import lookup


def karpenter_has_gate(reader: Reader, gate: str) -> bool | None:
    """Whether a feature gate is on. None if Karpenter does not run in the cluster."""
    selector = "app.kubernetes.io/name=karpenter"
    found = [*reader.items(DEPLOYMENTS, labelSelector=selector)]
    containers = json.dumps([lookup(it, "spec.template.spec.containers") for it in found])
    return f"{gate}=true".lower() in containers.lower().replace(" ", "") if found else None
