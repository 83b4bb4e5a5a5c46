"""Checks, before anything changes, that the cluster has a KubeVirt that can take the devices."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gpufleet.cluster.client import Reader
from gpufleet.core import kinds
from gpufleet.core.findings import Finding, Refused
from gpufleet.core.kube.objects import name_of, namespace_of
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import Values
from gpufleet.engine.checks import Case, Results
from gpufleet.kubevirt import hyperconverged
from gpufleet.kubevirt.hyperconverged import KUBEVIRT_MANAGED
from gpufleet.kubevirt.ownership import safe_to_write

KUBEVIRT_MISSING = error_rule("kubevirt-missing", on=[kinds.KUBEVIRT])(
    "The cluster lacks the KubeVirt resource in which the GPUs are to be permitted. It is only a "
    "warning in a preview if the component depends on other resources, which may install it, and "
    "in an update that leaves a deployed component as it is. A waiver only delays the refusal "
    "until `up` reaches the component.",
    "Install KubeVirt first. If this program installs it, put that in the depends_on of "
    "KubevirtPassthrough.",
)

_GATE = "pulumi-python:dynamic/gpufleet:KubevirtGate"
_API = "/apis/kubevirt.io/v1"


def writable_part(cluster: Reader, props: Mapping[str, Any]) -> Values:
    """Returns what the patch may write, given the inputs of its gate. Raises Refused."""
    namespace, name = props["target"]["namespace"], props["target"]["name"]
    resource = cluster.get(f"{_API}/namespaces/{namespace}/kubevirts/{name}")
    if resource is None:
        message, fix = f"The cluster has no KubeVirt resource {namespace}/{name}.", None
        if other := next(cluster.items(f"{_API}/kubevirts"), None):
            fix = f"Set kubevirt_name to {name_of(other)} and namespace to {namespace_of(other)}."
        elif cluster.get("/apis/hco.kubevirt.io") is not None:
            fix = "Create the HyperConverged resource, whose operator then installs KubeVirt."
        finding = KUBEVIRT_MISSING.finding("kubevirt_name", message, fix)
        raise Refused("KubevirtPassthrough", [finding])
    if hyperconverged.is_managed(resource) and KUBEVIRT_MANAGED.name not in props["waive"]:
        hyperconverged.require_provided(props["configuration"], resource)
        return {}
    return safe_to_write(props["configuration"], resource, props["mark"])


async def check_kubevirt(case: Case, props: Mapping[str, Any]) -> Results:
    """Reports now what the gate would refuse once the update is under way."""
    look = partial(_obstacles, props)
    if not (case.cluster and (found := await case.cluster.read(look))):
        return
    gate = case.deployed(_GATE, "gate")
    if (gate.get("target"), gate.get("wanted")) == (props["target"], props["configuration"]):
        yield [it.lowered() for it in found if it.rule == KUBEVIRT_MISSING.name]
    elif await case.may_yet_be_mended():
        yield [it.lowered() for it in found]
    else:
        # Whatever it depends on has been deployed by now, and may have installed KubeVirt.
        yield await case.cluster.read(look) or []


def _obstacles(props: Mapping[str, Any], cluster: Reader) -> list[Finding]:
    try:
        writable_part(cluster, props)
    except Refused as refused:
        return [*refused.findings]
    return []
