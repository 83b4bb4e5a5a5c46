"""On OpenShift Virtualization, the HyperConverged operator writes the whole KubeVirt resource."""

import json
from collections.abc import Mapping
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.findings import Refused
from gpufleet.core.kube.objects import Object, labels_of, name_of, namespace_of
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup, mappings_in
from gpufleet.kubevirt.devices import MEDIATED_DEVICES, PCI_DEVICES
from gpufleet.kubevirt.ownership import disables_mediated_devices, missing_from

KUBEVIRT_MANAGED = error_rule("kubevirt-managed", on=[kinds.KUBEVIRT])(
    "On OpenShift Virtualization, the HyperConverged operator writes the KubeVirt resource, and "
    "undoes any change that is made to it directly.",
    "Put the devices that the finding lists in the HyperConverged resource, and run `pulumi up` "
    "again.",
)


def is_managed(resource: Object) -> bool:
    owners = mappings_in(lookup(resource, "metadata.ownerReferences"))
    is_labelled = labels_of(resource).get("app.kubernetes.io/managed-by") == "hco-operator"
    return is_labelled or any(owner.get("kind") == "HyperConverged" for owner in owners)


def require_provided(wanted: Mapping[str, Any], resource: Object) -> None:
    """Raises Refused unless the KubeVirt resource already has all that the pools need."""
    live = lookup(resource, "spec.configuration") or {}
    devices = {
        path.rpartition(".")[2]: [*map(_as_in_hyperconverged, missing)]
        for path in (PCI_DEVICES, MEDIATED_DEVICES)
        if (missing := missing_from(lookup(wanted, path) or [], lookup(live, path) or []))
    }
    steps = [f"add {json.dumps(devices)} to permittedHostDevices"] if devices else []
    if disables_mediated_devices(wanted) and not disables_mediated_devices(live):
        steps.append("turn the feature gate disableMDevConfiguration on")
    if steps:
        message = "The HyperConverged operator manages it, and would undo this change."
        fix = f"In the HyperConverged resource, {', and '.join(steps)}. Then run pulumi up again."
        subject = f"The change to KubeVirt {namespace_of(resource)}/{name_of(resource)}"
        raise Refused(subject, [KUBEVIRT_MANAGED.finding("kubevirt_name", message, fix)])


def _as_in_hyperconverged(device: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("pciVendor", "pciDevice"): value for key, value in device.items()}
