"""The chain from a node's GPU to a workload, in order. Each rule looks at one link."""

from collections.abc import Iterator
from functools import partial

from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.diagnosis import counts, detection, known_messages
from gpufleet.core.diagnosis.absence import absent_operands, absent_plugin
from gpufleet.core.diagnosis.causes import Cause, cause_of, in_log
from gpufleet.core.diagnosis.evidence import (
    ESSENTIAL_ROLES,
    MIG_STATE_LABEL,
    Evidence,
    Running,
    broken,
    position_of,
)
from gpufleet.core.diagnosis.node_health import marks
from gpufleet.core.diagnosis.pods import (
    DRA_ROLE,
    MIG_MANAGER,
    NFD_MASTER,
    NFD_ROLE,
    TEST_WORKLOAD,
    Pod,
)
from gpufleet.core.diagnosis.rollouts import stalls
from gpufleet.core.findings import Severity
from gpufleet.core.kube import labels
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.objects import condition
from gpufleet.core.rules.base import Rule, Violation, register
from gpufleet.core.text import listed
from gpufleet.core.values import lookup

LINKS: dict[str, Rule[Evidence]] = {}
link = partial(register, LINKS, Severity.ERROR, names_pools=True)

PRIVILEGED_FIX = (
    "kubectl label --overwrite namespace {} pod-security.kubernetes.io/enforce=privileged "
    + ON_CLUSTER
)
QUOTA_FIX = (
    "Give namespace {} a ResourceQuota with room for every pod, scoped to the priority classes "
    "system-node-critical and system-cluster-critical."
)


@link("node-marked-broken")
def node_marked_broken(case: Evidence) -> Iterator[Violation]:
    """EKS's node monitoring agent has set one of its conditions on the node to False. Where node
    repair is on, the node is rebooted or replaced 10 minutes after `AcceleratedHardwareReady`
    fails, and replaced 30 minutes after `ContainerRuntimeReady`, `KernelReady`, `NetworkingReady`
    or `StorageReady` does. The reason `DCGMError` often means only that the agent's `dcgm-server`
    does not tolerate the node's taints.

    Fix: Drain the node, and reboot or replace it. For `DCGMError`, get `dcgm-server` to run there.
    """
    return marks(case)


@link("node-not-ready")
def node_not_ready(case: Evidence) -> Iterator[Violation]:
    """The node's kubelet is not reporting. That is normal for a moment as a node joins or leaves,
    so it is an error only if no node of the pool is ready.

    Fix: Look at the node's conditions. If it failed when the toolkit started, see
    `wrong-config-source`.
    """
    ready = condition(case.node, "Ready")
    if ready.get("status") in ("False", "Unknown"):
        message = f"The node is not ready. {ready.get('message') or ''}".strip()
        yield broken(message, f"Run: kubectl describe node {case.name} {ON_CLUSTER}", certain=False)


@link("operator-missing")
def operator_missing(case: Evidence) -> Iterator[Violation]:
    """The cluster has GPU nodes, but no ClusterPolicy, GPUCluster, device plugin or DRA driver.

    Fix: Install the GPU Operator.
    """
    has_plugin = any(item.role in ("device-plugin", DRA_ROLE) for item in case.daemonsets)
    in_image = case.site.pool.owners[Layer.DEVICE_PLUGIN] is Owner.IMAGE
    is_managed = case.has_operator or case.snapshot.gpu_clusters
    if not (is_managed or has_plugin or in_image or case.offers_gpus):
        message = "The cluster has no ClusterPolicy and no device plugin."
        is_certain = "gpuclusters" not in case.snapshot.unread_kinds or not case.snapshot.operators
        yield broken(message, "Install the GPU Operator.", certain=is_certain)


@link("rollout-stalled")
def rollout_stalled(case: Evidence) -> Iterator[Violation]:
    """The operator has stopped replacing the node's driver, and the pool's other nodes may wait
    behind it. A pod cannot be evicted, the new driver's pod does not start, or a rollout that was
    paused or removed has left the node cordoned. It is only a warning while the rollout waits for
    jobs, for a disruption budget, or for other nodes to become available.

    Fix: Clear what the finding names. The operator never retries a failed node, so then rerun the
    `pulumi up` that failed, or label it `nvidia.com/gpu-driver-upgrade-state=upgrade-required`.
    """
    return stalls(case)


@link("not-discovered")
def not_discovered(case: Evidence) -> Iterator[Violation]:
    """NFD has not labelled the node as having an NVIDIA device, so the operator ignores it and may
    still report `ready`. It is only a warning while the node is joining.

    Fix: Get an NFD worker to run on the node; most often it lacks a toleration.
    """
    if not case.needs_discovery:
        return
    workers = [item for item in case.selecting if item.role == NFD_ROLE]
    pods = [pod for pod in case.pods if pod.role == NFD_ROLE]
    if any(pod.failure for pod in pods) or any(
        case.refusal_of(w) for w in workers if w in case.podless
    ):
        return  # A later link names the cause.
    if pods and (case.is_joining or not any(pod.is_ready for pod in pods)):
        cause = f"The NFD worker {'is still starting' if case.is_joining else 'is not ready'}."
        where = f"-n {pods[0].namespace} {pods[0].name}"
        fix = f"If it stays so, run: kubectl describe pod {where} {ON_CLUSTER}"
        if not pods[0].is_ready and (why := cause_of(pods[0], case.snapshot)).text:
            cause, fix = f"{cause} {why.text}", why.fix
    elif pods and (master := case.snapshot.helper(NFD_MASTER)):
        why = cause_of(master, case.snapshot)
        cause, fix = f"The NFD master {master.name} is not ready. {why.text}".strip(), why.fix
    elif pods:
        cause = "The NFD worker runs there, but reports no NVIDIA device."
        fix = "Check that the machine has a GPU attached, and that the NFD master is running."
    elif workers and (taints := case.blocking(workers[0])):
        cause = f"The NFD worker {workers[0]} does not tolerate {listed(taints)}."
        fix = "Add it to the worker's tolerations: node-feature-discovery.worker.tolerations."
    elif workers and (taints := case.delaying(workers[0])):
        cause = f"The NFD worker waits for the taint {listed(taints)} to go."
        fix = "If the taint stays, check the agent that should remove it."
    else:
        cause = "No NFD worker runs there."
        fix = "Install Node Feature Discovery (nfd.enabled), with a worker that selects this node."
    is_certain = not (case.offers_gpus or case.is_joining)
    yield broken(f"Its GPUs are not discovered. {cause}", fix, certain=is_certain)


@link("operand-not-scheduled")
def operand_not_scheduled(case: Evidence) -> Iterator[Violation]:
    """A DaemonSet that the node needs has no pod there: it does not tolerate a taint, does not
    select the node, does not exist, or finds no room. It is only a warning for a taint that came
    after the pod, or that a starting node has for a while.

    Fix: The finding says which.
    """
    if case.needs_discovery:
        return
    for daemonset in sorted(case.selecting, key=lambda item: item.role not in ESSENTIAL_ROLES):
        if daemonset.role != NFD_ROLE and (taints := case.blocking(daemonset)):
            has_pod = case.has_pod(daemonset)
            state = "could not replace its pod" if has_pod else "is not scheduled"
            message = f"{daemonset} {state}, as it does not tolerate {listed(taints)}."
            fix = "Tolerate it in daemonsets.tolerations, or in the pool's own NVIDIADriver."
            yield broken(message, fix, certain=case.needs(daemonset.role) and not has_pod)
    for pod in case.pods:
        if pod.unschedulable is not None:
            why = cause_of(pod, case.snapshot)
            message = f"{pod.namespace}/{pod.name} is not scheduled. {why.text}"
            yield broken(message, why.fix, certain=case.needs(pod.role))
    if not case.offers_gpus:
        yield from absent_operands(case)


def _refused(case: Evidence) -> Iterator[tuple[Running, str]]:
    for daemonset in sorted(case.podless, key=lambda item: not case.needs(item.role)):
        if reason := case.refusal_of(daemonset):
            yield daemonset, reason


@link("refused-by-pod-security")
def refused_by_pod_security(case: Evidence) -> Iterator[Violation]:
    """Pod Security admission refuses a DaemonSet's pods, which need host paths and privileges.

    Fix: Label the namespace `pod-security.kubernetes.io/enforce=privileged`.
    """
    for daemonset, reason in _refused(case):
        if "PodSecurity" in reason:
            message = f"Pod Security refuses the pods of {daemonset}: {reason}"
            fix = f"Run: {PRIVILEGED_FIX.format(daemonset.namespace)}"
            yield broken(message, fix, certain=case.needs(daemonset.role))


@link("refused-by-quota")
def refused_by_quota(case: Evidence) -> Iterator[Violation]:
    """A ResourceQuota refuses a DaemonSet's pods. On GKE, so does the lack of one for the critical
    priority classes.

    Fix: Create or raise the quota.
    """
    for daemonset, reason in _refused(case):
        if "quota" in reason:
            message = f"A quota refuses the pods of {daemonset}: {reason}"
            fix = QUOTA_FIX.format(daemonset.namespace)
            yield broken(message, fix, certain=case.needs(daemonset.role))


@link("refused-by-admission")
def refused_by_admission(case: Evidence) -> Iterator[Violation]:
    """Something else refuses a DaemonSet's pods: a webhook, or a missing RuntimeClass or account.

    Fix: The finding quotes the API server's reason.
    """
    for daemonset, reason in _refused(case):
        fix = f"Exempt namespace {daemonset.namespace} from that policy, or create what is missing."
        message = f"The pods of {daemonset} are refused: {reason}"
        yield broken(message, fix, certain=case.needs(daemonset.role))


@link("driver-not-installed")
def driver_not_installed(case: Evidence) -> Iterator[Violation]:
    """GKE installs its driver from inside its own device plugin. A pool that turns that plugin off
    needs another installer.

    Fix: Run Google's installer DaemonSet on the pool, or on Ubuntu the operator's driver.
    """
    is_off = case.label(labels.GKE_PLUGIN_OFF) == "true"
    has_driver = "driver" in case.roles or case.offers_gpus
    if is_off and case.site.pool.runs_containers and not (has_driver or case.is_joining):
        yield broken(
            f"No driver is installed: {labels.GKE_PLUGIN_OFF}=true also turns off GKE's installer.",
            "Run Google's installer DaemonSet there, or on Ubuntu set driver.enabled to true.",
        )


@link("plugin-config-missing")
def plugin_config_missing(case: Evidence) -> Iterator[Violation]:
    """The ConfigMap that `devicePlugin.config.name` names is not in the operator's namespace, so
    the device plugin cannot start. It is only a warning while a pod from before still runs.

    Fix: Create the ConfigMap there, or correct the name.
    """
    snapshot = case.snapshot
    name = lookup(snapshot.policy, "spec.devicePlugin.config.name")
    if not name or snapshot.plugin_config is not None or "configmaps" in snapshot.unread_kinds:
        return
    for pod in case.pods:
        is_operators = pod.role == "device-plugin" and pod.namespace == snapshot.operator_namespace
        if is_operators and not case.fails_before(pod.role):
            yield broken(
                f"The device plugin needs the ConfigMap {pod.namespace}/{name}, which is missing.",
                "Create it in that namespace, or correct devicePlugin.config.name.",
                certain=not pod.is_ready,
            )


@link("operand-failing")
def operand_failing(case: Evidence) -> Iterator[Violation]:
    """An operand's pod crashes, cannot pull its image, or is not ready 20 minutes after it or its
    node started. It is only a warning while it may still be starting, and for one that GPUs do not
    depend on. The finding names the cause if the pod's status, events or log show a known one.

    Fix: The finding says what to do, or which log to read.
    """
    unwell = [pod for pod in case.pods if pod.is_unwell]
    starting = [pod for pod in unwell if not pod.failure and case.is_recent(pod)]

    def is_early(pod: Pod) -> bool:
        """Whether this is a validator that fails only because an earlier operand is starting."""
        exits = (pod.failure or "").startswith(("CrashLoopBackOff", "Error"))
        is_waiting = any(position_of(other.role) < position_of(pod.role) for other in starting)
        return pod.role.endswith("-validator") and exits and is_waiting

    # A crash explains the pods that wait, and an early layer the later ones.
    for pod in sorted(unwell, key=lambda pod: (not pod.failure, position_of(pod.role))):
        if is_early(pod):
            continue
        if pod.failure:
            state = f"is failing: {pod.failure}"
        else:
            state = "is still starting" if pod in starting else "is not ready"
        why = _cause_on(case, pod)
        message = f"The pod {pod.name} {state}. {why.text}".strip()
        yield broken(message, why.fix, certain=case.needs(pod.role) and pod not in starting)


def _cause_on(case: Evidence, pod: Pod) -> Cause:
    """Explains a pod's failure. For a validator, it also asks the pod that tests CUDA."""
    own = cause_of(pod, case.snapshot)
    workload = case.snapshot.helper(TEST_WORKLOAD, case.name)
    if own.is_known or not (workload and pod.role.endswith("-validator")):
        return own
    why = cause_of(workload, case.snapshot)
    return why._replace(text=f"Its test pod {workload.name} does not finish. {why.text}")


@link("mig-config-failed")
def mig_config_failed(case: Evidence) -> Iterator[Violation]:
    """The MIG manager could not apply the node's layout, so the slices asked for do not exist.

    Fix: Read the MIG manager's log. Most often the GPU lacks the profile, or is in use.
    """
    if case.label(MIG_STATE_LABEL) == "failed":
        layout = case.label(labels.MIG_CONFIG)
        message = f"The MIG layout {layout} was not applied: the node has {MIG_STATE_LABEL}=failed."
        fix = f"Read the log of the nvidia-mig-manager pod on {case.name}."
        manager = case.pod_for(MIG_MANAGER)
        if manager and (why := in_log(manager, case.snapshot, known_messages.OF_MIG_LAYOUTS)):
            message, fix = f"{message} {why.text}", why.fix
        yield broken(message, fix, certain=layout != "all-disabled" or not case.offers_gpus)


@link("gpus-not-advertised")
def gpus_not_advertised(case: Evidence) -> Iterator[Violation]:
    """Nothing earlier is broken, yet the node offers no GPU, as a resource or through DRA. It is
    only a warning while the operator has paused the plugin for a change that is under way.

    Fix: Read the device plugin's log on that node, or correct the label that the finding names.
    """
    is_starting = any(not pod.is_ready and case.needs(pod.role) for pod in case.pods)
    is_held = case.label(labels.ALL_OPERANDS) == "false"
    if case.offers_gpus or is_starting or is_held or case.is_joining:
        return
    role, noun = (DRA_ROLE, "DRA driver") if case.uses_dra else ("device-plugin", "device plugin")
    if plugin := case.pod_for(role):
        message = f"Its GPUs are not advertised, though the {noun} runs."
        fix = f"Run: kubectl logs -n {plugin.namespace} {plugin.name} --all-containers {ON_CLUSTER}"
        if why := in_log(plugin, case.snapshot):
            message, fix = f"{message} {why.text}", why.fix
        yield broken(message, fix)
    else:
        yield absent_plugin(case)


@link("gpus-missing")
def gpus_missing(case: Evidence) -> Iterator[Violation]:
    """The node offers some of its GPUs, but not all. It is an error if fewer are allocatable than
    its capacity, which means that the device plugin found the rest unhealthy. It is a warning if
    only GPU feature discovery or the machine type says that there are more.

    Fix: Look for Xid errors in the device plugin's log and the node's kernel log.
    """
    message = next(counts.unhealthy(case.node, case.advertised), None)
    is_certain = message is not None
    is_starting = any(pod.is_unwell and case.needs(pod.role) for pod in case.pods)
    if not message and case.advertised and case.site.pool.runs_containers and not is_starting:
        message = next(counts.unseen(case.node, case.advertised), None)
    if not message:
        return
    log = "the plugin's log"
    if plugin := case.pod_for("device-plugin"):
        log = f"kubectl logs -n {plugin.namespace} {plugin.name} {ON_CLUSTER}"
        if why := in_log(plugin, case.snapshot, known_messages.OF_UNHEALTHY_GPUS):
            message = f"{message} {why.text}"
    fix = f"Look for Xid errors in {log}, and in dmesg on the node."
    if is_certain:
        yield broken(message, f"{fix} Then drain and reboot the node, or replace it.")
    else:
        fix += " If the other GPUs are held back on purpose, waive this rule."
        yield broken(message, fix, certain=False)


@link("kubevirt-name-mismatch")
def kubevirt_name_mismatch(case: Evidence) -> Iterator[Violation]:
    """KubeVirt gives a VM only the devices that it permits, by the exact name that NVIDIA's plugin
    advertises, and only leaves them to that plugin with `externalResourceProvider: true`.

    Fix: Copy the name from the node into `permittedHostDevices`.
    """
    is_kata = lookup(case.snapshot.policy, "spec.sandboxWorkloads.mode") == "kata"
    if case.site.pool.runs_containers or is_kata or not case.snapshot.kubevirts:
        return
    permitted = case.permitted
    for name in detection.advertised_by(case.node):
        if name == detection.KATA_RESOURCE:
            continue
        if name not in permitted:
            yield broken(
                f"It advertises {name}, but KubeVirt permits {listed(permitted) or 'no device'}.",
                f"In KubeVirt's permittedHostDevices, use the resourceName {name}.",
            )
        elif not permitted[name].get("externalResourceProvider"):
            message = f"KubeVirt competes with NVIDIA's plugin to advertise {name}."
            yield broken(message, "Set externalResourceProvider to true on that device.")
