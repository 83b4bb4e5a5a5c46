"""The chain from a node's GPU to a workload, in order. Each rule looks at one link."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpufleet.core import detection, labels
from gpufleet.core.diagnosis.evidence import ESSENTIAL_ROLES, Evidence, Running
from gpufleet.core.diagnosis.snapshot import NFD_ROLE, Pod, condition
from gpufleet.core.findings import Severity
from gpufleet.core.platforms import Layer, Owner
from gpufleet.core.rules.base import Problem, Rule, registrar
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in

LINKS: dict[str, Rule[Evidence]] = {}
link = registrar(LINKS, Severity.ERROR)

_OPERANDS = f"{labels.DEPLOY_PREFIX}operands"
# Compiling a driver takes several minutes.
_TIME_TO_START = timedelta(minutes=20)

PRIVILEGED_FIX = (
    "kubectl label --overwrite namespace {} pod-security.kubernetes.io/enforce=privileged"
)
QUOTA_FIX = (
    "Give namespace {} a ResourceQuota with room for every pod, scoped to the priority classes "
    "system-node-critical and system-cluster-critical."
)


def _broken(message: str, fix: str, *, certain: bool = True) -> Problem:
    """The diagnosis fills in the key, which is the pool's."""
    return Problem("", message, fix, certain=certain)


def _matters(case: Evidence, role: str) -> bool:
    return role in ESSENTIAL_ROLES or (role == NFD_ROLE and not case.is_discovered)


@link
def node_not_ready(case: Evidence) -> Iterator[Problem]:
    """The node's kubelet is not reporting. That is normal for a moment as a node joins or leaves,
    so it is an error only if no node of the pool is ready.

    Fix: Look at the node's conditions. If it failed when the toolkit started, see
    `wrong-config-source`.
    """
    ready = condition(case.node, "Ready")
    if ready.get("status") in ("False", "Unknown"):
        message = f"The node is not ready. {ready.get('message') or ''}".strip()
        yield _broken(message, f"Run: kubectl describe node {case.name}", certain=False)


@link
def operator_missing(case: Evidence) -> Iterator[Problem]:
    """The cluster has GPU nodes, but neither a ClusterPolicy nor any NVIDIA device plugin.

    Fix: Install the GPU Operator.
    """
    has_plugin = any(item.role == "device-plugin" for item in case.daemonsets)
    in_image = case.site.pool.owners[Layer.DEVICE_PLUGIN] is Owner.IMAGE
    if not (case.has_operator or has_plugin or in_image or case.advertised):
        yield _broken(
            "The cluster has no ClusterPolicy and no device plugin.", "Install the GPU Operator."
        )


@link
def not_discovered(case: Evidence) -> Iterator[Problem]:
    """NFD has not labelled the node as having an NVIDIA device, so the operator ignores it and may
    still report `ready`.

    Fix: Get an NFD worker to run on the node; most often it lacks a toleration.
    """
    if case.is_discovered or not case.has_operator:
        return
    workers = [item for item in case.selecting if item.role == NFD_ROLE]
    pods = [pod for pod in case.pods if pod.role == NFD_ROLE]
    if any(pod.failure for pod in pods) or any(
        case.refusal_of(w) for w in workers if w in case.podless
    ):
        return  # A later link names the cause.
    if pods:
        cause = "The NFD worker runs there, but reports no NVIDIA device."
        fix = "Check that the machine has a GPU attached, and that the NFD master is running."
    elif workers and (taints := case.blocking(workers[0])):
        cause = f"The NFD worker {workers[0]} does not tolerate {listed(taints)}."
        fix = "Add it to the worker's tolerations: node-feature-discovery.worker.tolerations."
    else:
        cause = "No NFD worker runs there."
        fix = "Install Node Feature Discovery (nfd.enabled), with a worker that selects this node."
    yield _broken(f"Its GPUs are not discovered. {cause}", fix, certain=not case.advertised)


@link
def operand_not_scheduled(case: Evidence) -> Iterator[Problem]:
    """A DaemonSet that the node needs has no pod there: it does not tolerate a taint, does not
    select the node, does not exist, or finds no room.

    Fix: The finding says which.
    """
    if case.has_operator and not case.is_discovered:
        return
    for daemonset in sorted(case.selecting, key=lambda item: item.role not in ESSENTIAL_ROLES):
        if daemonset.role != NFD_ROLE and (taints := case.blocking(daemonset)):
            yield _broken(
                f"{daemonset} is not scheduled, as it does not tolerate {listed(taints)}.",
                "Tolerate it in daemonsets.tolerations, or in the pool's own NVIDIADriver.",
                certain=_matters(case, daemonset.role),
            )
    for pod in case.pods:
        if pod.unschedulable is not None:
            message = f"{pod.namespace}/{pod.name} is not scheduled: {pod.unschedulable}"
            yield _broken(
                message, "Make room for it on the node.", certain=_matters(case, pod.role)
            )
    if not case.advertised:
        yield from _absent_operands(case)


def _absent_operands(case: Evidence) -> Iterator[Problem]:
    # Such a pod explains the absence of those that come after it.
    if any(pod.failure for pod in case.pods) or any(map(case.refusal_of, case.podless)):
        return
    for daemonset in case.podless:
        if daemonset.role in ESSENTIAL_ROLES:
            fix = f"Run: kubectl describe daemonset -n {daemonset.namespace} {daemonset.name}"
            yield _broken(f"{daemonset} selects the node, but has not scheduled a pod there.", fix)
    expected = [item.role for item in case.site.operands] if case.has_operator else []
    if case.has_operator and detection.labels_of(case.node).get(_OPERANDS) == "false":
        message = f"No operand is scheduled, as the node has the label {_OPERANDS}=false."
        yield _broken(message, "Remove the label when the node is meant to serve.", certain=False)
    for role in ESSENTIAL_ROLES:
        if role in expected and role not in case.roles:
            exists = any(item.role == role for item in case.daemonsets)
            yield _broken(
                f"The {role} is not scheduled: "
                + ("its DaemonSet does not select the node." if exists else "it has no DaemonSet."),
                f"Check the node's label {labels.DEPLOY_PREFIX}{role}, and the operator's log.",
            )
    if not case.has_operator and "device-plugin" not in case.roles and case.daemonsets:
        fix = "Label the node nvidia.com/gpu.present=true, or change the plugin's affinity."
        yield _broken("The device plugin is not scheduled: it does not select the node.", fix)


def _refused(case: Evidence) -> Iterator[tuple[Running, str]]:
    for daemonset in sorted(case.podless, key=lambda item: not _matters(case, item.role)):
        if reason := case.refusal_of(daemonset):
            yield daemonset, reason


@link
def refused_by_pod_security(case: Evidence) -> Iterator[Problem]:
    """Pod Security admission refuses a DaemonSet's pods, which need host paths and privileges.

    Fix: Label the namespace `pod-security.kubernetes.io/enforce=privileged`.
    """
    for daemonset, reason in _refused(case):
        if "PodSecurity" in reason:
            yield _broken(
                f"Pod Security refuses the pods of {daemonset}: {reason}",
                f"Run: {PRIVILEGED_FIX.format(daemonset.namespace)}",
                certain=_matters(case, daemonset.role),
            )


@link
def refused_by_quota(case: Evidence) -> Iterator[Problem]:
    """A ResourceQuota refuses a DaemonSet's pods. On GKE, so does the lack of one for the critical
    priority classes.

    Fix: Create or raise the quota.
    """
    for daemonset, reason in _refused(case):
        if "quota" in reason:
            yield _broken(
                f"A quota refuses the pods of {daemonset}: {reason}",
                QUOTA_FIX.format(daemonset.namespace),
                certain=_matters(case, daemonset.role),
            )


@link
def refused_by_admission(case: Evidence) -> Iterator[Problem]:
    """Something else refuses a DaemonSet's pods: a webhook, or a missing RuntimeClass or account.

    Fix: The finding quotes the API server's reason.
    """
    for daemonset, reason in _refused(case):
        fix = f"Exempt namespace {daemonset.namespace} from that policy, or create what is missing."
        yield _broken(
            f"The pods of {daemonset} are refused: {reason}",
            fix,
            certain=_matters(case, daemonset.role),
        )


@link
def driver_not_installed(case: Evidence) -> Iterator[Problem]:
    """GKE installs its driver from inside its own device plugin. A pool that turns that plugin off
    needs another installer.

    Fix: Run Google's installer DaemonSet on the pool, or on Ubuntu the operator's driver.
    """
    is_off = detection.labels_of(case.node).get(labels.GKE_PLUGIN_OFF) == "true"
    has_driver = "driver" in case.roles
    if is_off and case.site.pool.runs_containers and not (has_driver or case.advertised):
        yield _broken(
            f"No driver is installed: {labels.GKE_PLUGIN_OFF}=true also turns off GKE's installer.",
            "Run Google's installer DaemonSet there, or on Ubuntu set driver.enabled to true.",
        )


@link
def operand_failing(case: Evidence) -> Iterator[Problem]:
    """An operand's pod crashes, cannot pull its image, or has not become ready in 20 minutes. Only
    a warning while it may still be starting, and for one that GPUs do not depend on.

    Fix: Read that pod's log.
    """

    def rank(pod: Pod) -> tuple[bool, int]:
        """A crash explains the pods that wait, and an early layer the later ones."""
        return not pod.failure, ESSENTIAL_ROLES.index(
            pod.role
        ) if pod.role in ESSENTIAL_ROLES else 99

    for pod in sorted((pod for pod in case.pods if pod.failure or not pod.is_ready), key=rank):
        is_late = case.snapshot.now - datetime.fromisoformat(pod.created) > _TIME_TO_START
        state = "is not ready" if is_late else "is still starting"
        yield _broken(
            f"The pod {pod.name} "
            + (f"is failing: {pod.failure}." if pod.failure else f"{state}."),
            f"Run: kubectl logs -n {pod.namespace} {pod.name} --all-containers",
            certain=_matters(case, pod.role) and bool(pod.failure or is_late),
        )


@link
def gpus_not_advertised(case: Evidence) -> Iterator[Problem]:
    """Nothing earlier is broken, yet the node offers no `nvidia.com/` resource.

    Fix: Read the device plugin's log on that node.
    """
    is_starting = any(not pod.is_ready and pod.role in ESSENTIAL_ROLES for pod in case.pods)
    is_held = detection.labels_of(case.node).get(_OPERANDS) == "false"
    uses_claims = "nvidia.com/gpu.deploy.dra-driver" in detection.labels_of(case.node)
    if case.advertised or is_starting or is_held or uses_claims:
        return
    plugin = next((pod for pod in case.pods if pod.role.endswith("device-plugin")), None)
    if plugin:
        fix = f"Run: kubectl logs -n {plugin.namespace} {plugin.name} --all-containers"
        yield _broken("Its GPUs are not advertised, though the device plugin runs.", fix)
    else:
        fix = "Turn the operator's device plugin on, or check the one that the node brings."
        yield _broken("Its GPUs are not advertised, and no device plugin pod runs there.", fix)


@link
def kubevirt_name_mismatch(case: Evidence) -> Iterator[Problem]:
    """KubeVirt gives a VM only the devices that it permits, by the exact name that NVIDIA's plugin
    advertises, and only leaves them to that plugin with `externalResourceProvider: true`.

    Fix: Copy the name from the node into `permittedHostDevices`.
    """
    if case.site.pool.runs_containers or not case.snapshot.kubevirts:
        return
    permitted = {
        device.get("resourceName"): device
        for kubevirt in case.snapshot.kubevirts
        for kind in ("pciHostDevices", "mediatedDevices")
        for device in mappings_in(
            lookup(kubevirt, f"spec.configuration.permittedHostDevices.{kind}")
        )
    }
    for name in case.advertised:
        if name not in permitted:
            yield _broken(
                f"It advertises {name}, but KubeVirt permits {listed(permitted) or 'no device'}.",
                f"In KubeVirt's permittedHostDevices, use the resourceName {name}.",
            )
        elif not permitted[name].get("externalResourceProvider"):
            message = f"KubeVirt competes with NVIDIA's plugin to advertise {name}."
            yield _broken(message, "Set externalResourceProvider to true on that device.")
