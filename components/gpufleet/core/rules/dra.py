"""A GPUCluster, which hands out GPUs by dynamic resource allocation, has what it needs."""

import re
from collections.abc import Iterator, Mapping

from gpufleet.core.rules.base import Violation, error, set_value
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.versions import is_before, line_of

OLDEST_KUBERNETES = "1.34.2"

_GATES = "draDriver.featureGates"
_ON_BY_DEFAULT = ("ComputeDomainCliques", "IMEXDaemonsWithDNSNames")
_EXCLUSIVE = (
    ("DynamicMIG", "PassthroughSupport"),
    ("DynamicMIG", "NVMLDeviceHealthCheck"),
    ("DynamicMIG", "MPSSupport"),
    ("PassthroughSupport", "NVMLDeviceHealthCheck"),
)
_NEEDS = {"DeviceMetadata": "PassthroughSupport", "ComputeDomainCliques": "IMEXDaemonsWithDNSNames"}


def is_too_old(kubernetes: str | None) -> bool:
    """A version without a patch number is taken to have a late enough one."""
    has_patch = re.search(r"\d\.\d+\.\d", kubernetes or "")
    return is_before(kubernetes, OLDEST_KUBERNETES if has_patch else line_of(OLDEST_KUBERNETES))


@error("dra-gates-conflict")
def dra_gates_conflict(subject: Subject) -> Iterator[Violation]:
    """Some feature gates of NVIDIA's DRA driver exclude each other, and some need another. The
    driver exits on such a set. It is only a warning if you pin another version of that driver.

    Fix: Turn one of the gates off.
    """
    values = subject.values
    given = values.get(_GATES)
    if not (values.uses_dra and isinstance(given, Mapping)):
        return
    gates = {**dict.fromkeys(_ON_BY_DEFAULT, True), **given}
    certain = not values.is_given("draDriver.version")
    for one, other in _EXCLUSIVE:
        if gates.get(one) is True and gates.get(other) is True:
            message = f"The DRA driver refuses {one} together with {other}."
            yield Violation(_GATES, message, "Turn one of them off.", certain=certain)
    for gate, needed in _NEEDS.items():
        if gates.get(gate) is True and gates.get(needed, False) is False:
            message = f"The DRA driver refuses {gate} without {needed}."
            yield Violation(_GATES, message, f"Turn {needed} on, or {gate} off.", certain=certain)


@error("dra-unfit-for-cluster")
def dra_unfit_for_cluster(subject: Subject, site: Site) -> Iterator[Violation]:
    """NVIDIA supports a GPUCluster (dynamic resource allocation) from Kubernetes 1.34.2, and before
    1.32 the chart refuses it. The DRA driver also registers in the kubelet's folder, which k0s
    keeps in a place of its own.

    Fix: Upgrade Kubernetes, or set `hostPaths.kubeletRootDir`.
    """
    values, version = subject.values, site.node.kubernetes
    if not values.uses_dra:
        return
    if is_too_old(version):
        message = f"A GPUCluster needs Kubernetes {OLDEST_KUBERNETES}, and {site} runs {version}."
        fix = "Upgrade Kubernetes, or use a ClusterPolicy."
        yield Violation("gpuCluster.deployCR", message, fix, certain=is_before(version, "1.32"))
    folder, key = site.pool.platform.kubelet_dir, "hostPaths.kubeletRootDir"
    if folder and not values.get(key):
        message = f"The kubelet of {site.pool.platform.name} looks for its plugins in {folder}."
        yield set_value(key, folder, message, certain=False)
