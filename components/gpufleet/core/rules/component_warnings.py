"""Rules that only a component or `check` can apply. They are listed so that they can be waived."""

from gpufleet.core.findings import Finding, Severity
from gpufleet.core.rules.base import RULES, Rule
from gpufleet.core.rules.subject import Subject


def listed_rule(
    name: str,
    explanation: str,
    fix: str,
    *,
    severity: Severity = Severity.WARNING,
    pools: bool = False,
) -> Rule[Subject]:
    """:param pools: Whether its findings name a pool."""
    RULES[name] = Rule(name, severity, explanation, fix, lambda _: (), pools)
    return RULES[name]


def finding_of(
    rule: Rule[Subject], key: str, message: str, fix: str | None = None, pool: str | None = None
) -> Finding:
    return Finding(rule.name, rule.severity, key, message, fix or rule.fix, pool=pool)


PASSED_OVER = listed_rule(
    "passed-over",
    "The input has a part that `check` does not follow, such as `postRenderers`, or that the "
    "deploying tool ignores. The other findings do not take it into account.",
    "Check the rendered ClusterPolicy as well, or waive this rule.",
)
NOT_OPERATOR_VALUES = listed_rule(
    "not-operator-values",
    "A file's keys are not those of the operator's chart, so checking it would only judge the "
    "chart's defaults. `check` refuses it, with exit status 2.",
    "Pass the file that Helm is given.",
    severity=Severity.ERROR,
)
NO_COUNTERPART = listed_rule(
    "no-counterpart",
    "A setting of Opni's GpuPolicyAdapter has no counterpart, or no effect, in today's operator.",
    "Remove it.",
)
DOCKER_UNSUPPORTED = listed_rule(
    "docker-unsupported",
    "The operator still detects Docker, but NVIDIA no longer lists it as supported.",
    "Move the GPU nodes to containerd, or waive this rule to try it.",
)
AUTOSCALER_IS_PAID = listed_rule(
    "autoscaler-is-paid",
    "From Claudie 0.15 the autoscaler is a paid option. Without it a pool stays at its minimum.",
    "Waive this rule if you have the autoscaler. If not, give the pool a count.",
    pools=True,
)
CHART_FROM_ENVIRONMENT = listed_rule(
    "chart-from-environment",
    "The variable `GPUFLEET_CHART` or `GPUFLEET_PLUGIN_CHART` is set, but only the sandbox reads "
    "it. This is an error if the deployed release came from there, as its chart would change.",
    "Give that chart in the release's `chart` argument, or unset the variable. If you waive this "
    "rule, the variable is read.",
)
CHART_VERSION_DIFFERS = listed_rule(
    "chart-version-differs",
    "A local chart, an archive's URL or a tagged `oci://` reference is installed whatever "
    "`chart_version` says. The values were derived and checked for another version. It is only a "
    "warning if both versions are in one line.",
    "Set `chart_version` to the chart's version, or give the chart of that version.",
    severity=Severity.ERROR,
)
MACHINE_NOT_SOLD = listed_rule(
    "machine-not-sold",
    "Google does not sell the machine type in the way that the pool asks for it, so the pool would "
    "never get a node. A3 High with fewer than 8 GPUs, A3 Ultra and A4 are not sold on demand. A4X "
    "is sold by reservation alone.",
    "Use `spot`, `flex_start` or `reservation`, as the finding says. If a transform changes how "
    "the pool is bought, waive this rule.",
    severity=Severity.ERROR,
    pools=True,
)
MACHINE_UNFIT = listed_rule(
    "machine-unfit",
    "GKE runs A4X machines, and the G4 sizes that hold part of a GPU, on COS alone. Part of a GPU "
    "cannot be shared further.",
    "Set `image` to `cos` and remove `sharing`, or use another machine type.",
    severity=Severity.ERROR,
    pools=True,
)
RESERVATION_ZONES_UNSTATED = listed_rule(
    "reservation-zones-unstated",
    "A GKE pool that names no zones uses all of the cluster's, and gets no node in a zone that "
    "lacks a reservation of that name.",
    "Set `zones` to the reservation's zone. If every zone has such a reservation, list them all.",
    severity=Severity.ERROR,
    pools=True,
)
PLACEMENT_POLICY_MISSING = listed_rule(
    "placement-policy-missing",
    "Google's blueprints start A4X nodes under a resource policy, which keeps them in one NVLink "
    "domain. GKE would probably refuse a pool without one.",
    "Create a workload policy of type HIGH_THROUGHPUT and topology 1x72, and give its name as "
    "`placement_policy`. That replaces a deployed pool, so waive this rule if it has its nodes.",
    severity=Severity.ERROR,
    pools=True,
)
LOCAL_SSDS_UNUSUAL = listed_rule(
    "local-ssds-unusual",
    "Each of Google's machine types takes only certain numbers of local SSDs, and this is not one "
    "that gpufleet knows for it. GKE would probably refuse the pool.",
    "Use a number that the finding lists, or waive this rule.",
    pools=True,
)
PARTIAL_GPU_DRIVER = listed_rule(
    "partial-gpu-driver",
    "Part of a G4's GPU is a vGPU, for which Google publishes an installer of its own. gpufleet "
    "runs the usual one, which may not bring up such a GPU.",
    "Set `gke_driver` to `latest`, so that GKE installs the driver; that replaces a deployed pool. "
    "Or apply Google's daemonset-vgpu-latest.yaml to the pool, and waive this rule.",
    severity=Severity.ERROR,
    pools=True,
)
NODES_ARE_PUBLIC = listed_rule(
    "nodes-are-public",
    "A deployed GKE pool with `rdma` gives its nodes public addresses, although its cluster is "
    "private. gpufleet does not change that itself, because GKE may recreate the nodes.",
    "Run the `gcloud` command that the finding gives, and then `pulumi refresh`. To keep the "
    "public addresses, waive this rule.",
    severity=Severity.ERROR,
    pools=True,
)
IMAGE_NOT_FOR_CLUSTER = listed_rule(
    "image-not-for-cluster",
    "AKS offers each release of Ubuntu for a range of Kubernetes versions: 22.04 up to 1.36, and "
    "24.04 from 1.32 to 1.38. It would refuse to create or upgrade this pool.",
    "Choose another `image`, which replaces the pool.",
    pools=True,
)
KARPENTER_COUNTS_WHOLE_GPUS = listed_rule(
    "karpenter-counts-whole-gpus",
    "Karpenter plans with the number of GPUs that EC2 states for an instance type, and knows "
    "nothing of `sharing`. It starts too many nodes for shares, and none for MIG slices that go by "
    "their profile's name.",
    "Use EksGpuNodePool, whose autoscaler is told the shared count. Or state the count in a "
    "NodeOverlay, which needs Karpenter's feature gate, and waive this rule.",
    pools=True,
)
NODE_CLASS_NOT_READY = listed_rule(
    "node-class-not-ready",
    "Karpenter cannot resolve the pool's role, image, subnets or security groups, so it would "
    "start no node. The update fails if that lasts for `wait_minutes`, unless the pool itself "
    "waives this rule.",
    "Correct the setting that the finding names. Karpenter's log has the answer from AWS.",
    pools=True,
)
KUBELET_DOWNGRADED = listed_rule(
    "kubelet-downgraded",
    "A Talos node runs a newer kubelet than its `base_configuration` names, as it does after "
    "`talosctl upgrade-k8s`. Applying the patches would put the old kubelet back. It is only a "
    "warning in an update that applies nothing to that node.",
    "Bring the base configuration up to date, `machine.kubelet.image` included.",
    severity=Severity.ERROR,
    pools=True,
)
EXTENSIONS_UNSTATED = listed_rule(
    "extensions-unstated",
    "A Talos node has other extensions than NVIDIA's, or its `base_configuration` installs an "
    "image of its own. The pool's image has only what the pool lists, so the next upgrade would "
    "remove the rest, and volumes that need iSCSI or ZFS would no longer mount.",
    "List the node's other extensions in `extra_extensions`, or set that to [] to keep none. List "
    "its image's kernel arguments in `extra_kernel_args`. `talosctl get extensions` shows the "
    "extensions and the schematic's ID.",
    severity=Severity.ERROR,
    pools=True,
)
FABRIC_MANAGER_UNSTATED = listed_rule(
    "fabric-manager-unstated",
    "A Talos pool's GPU is sold both with and without NVSwitch. With it, CUDA starts only once the "
    "fabric manager runs, and the pool does not say whether its image should have that.",
    "Set `fabric_manager` to true for a board with NVSwitch, such as an HGX with 8 GPUs. Otherwise "
    "set it to false, which leaves the image as it is.",
    severity=Severity.ERROR,
    pools=True,
)
OLD_WORKERS_LOSE_DRIVER = listed_rule(
    "old-workers-lose-driver",
    "The operator deletes the RHEL driver's DaemonSet as soon as a RHCOS GPU node joins, which is "
    "at the stage `prepare`. The loaded driver keeps working, but nothing would install it again.",
    "Do not reboot, reload or add an old worker until the migration has finished.",
    pools=True,
)
DRIVER_TAG_FLIPS = listed_rule(
    "driver-tag-flips",
    "The operator ends a shared driver's tag with the OS of any one GPU node. While RHEL and RHCOS "
    "nodes both exist, the driver's image flips between the two, and one of them cannot load.",
    "Name the driver by a digest, or not at all, before the stage `prepare`.",
    severity=Severity.ERROR,
)
POLICY_NOT_READY = listed_rule(
    "policy-not-ready",
    "A migration's stages `prepare`, `drain` and `finish` need a ClusterPolicy that is ready. "
    "While it is not, one of the operator's pods is not running on some GPU node.",
    "Wait, or run `gpufleet doctor` to see which pod it is. If only an old node is at fault, waive "
    "this rule on the migration.",
    severity=Severity.ERROR,
)
CATALOG_MISSING = listed_rule(
    "catalog-missing",
    "OpenShift installs the operator and NFD from CatalogSources, and one of them does not exist. "
    "IBM Cloud and disconnected clusters turn the default ones off.",
    "Turn the default sources on, or name your own in `catalog_source` and `nfd_catalog_source`.",
    severity=Severity.ERROR,
)
NFD_TOLERATIONS_UNSUPPORTED = listed_rule(
    "nfd-tolerations-unsupported",
    "Before OpenShift 4.19, the NFD operator cannot give its worker a toleration. The worker "
    "tolerates only NoSchedule taints, so the operator sees no GPU behind a NoExecute taint.",
    "Use the effect NoSchedule, or upgrade OpenShift to 4.19.",
    severity=Severity.ERROR,
)
KUBEVIRT_MANAGED = listed_rule(
    "kubevirt-managed",
    "On OpenShift Virtualization, the HyperConverged operator writes the KubeVirt resource, and "
    "undoes any change that is made to it directly.",
    "Put the devices that the finding lists in the HyperConverged resource, and run `pulumi up` "
    "again.",
    severity=Severity.ERROR,
)
NODE_TAINT_UNDECLARED = listed_rule(
    "node-taint-undeclared",
    "GpuPolicyAdapter found a taint on the Nodes that the running operator does not tolerate. It "
    "takes taints from the Nodes only for a first install, because a new toleration restarts the "
    "operator's pods on every GPU node.",
    "Add the taint to the pool's `taints`.",
    pools=True,
)
IGNORED_UNDER_DRA = listed_rule(
    "ignored-under-dra",
    "The release has `allocation` set to `dra`, and its `values` set up something that a "
    "GPUCluster does not have, such as the toolkit, the device plugin, GFD or the MIG manager.",
    "Remove it from values, or set allocation to device-plugin.",
    severity=Severity.ERROR,
)
DRA_EXPERIMENTAL = listed_rule(
    "dra-experimental",
    "NVIDIA calls the GPUCluster experimental, and supports no move to it or from it in place.",
    "Try it on a cluster that you can rebuild, then waive this rule.",
)
DRA_AUTOSCALING = listed_rule(
    "dra-autoscaling",
    "An autoscaler may not know that a pool's nodes satisfy a claim, so a pod with one stays "
    "pending. That rests on users' reports. Running nodes still serve claims.",
    "Do as the finding says, or keep a node in the pool.",
    pools=True,
)
DRA_LIFTS_GPU_LIMIT = listed_rule(
    "dra-lifts-gpu-limit",
    "Karpenter holds a pool to its `gpu_limit` by adding up the `nvidia.com/gpu` that its nodes "
    "offer. Under DRA they offer none, so nothing caps the pool or its cost.",
    "Set `allocation` to `dra` on the pool, and list instance types that have the same number of "
    "GPUs. gpufleet then limits the pool's CPUs or nodes to match. Or add a limit to the "
    "NodePool's `spec.limits` with a transform, and waive this rule.",
    severity=Severity.ERROR,
    pools=True,
)
PROMETHEUS_MISSING = listed_rule(
    "prometheus-missing",
    "`alerts` creates a PrometheusRule, and the cluster lacks that kind. In a preview it is only a "
    "warning if the release depends on other resources, which may install it.",
    "Install the Prometheus Operator first, for example with kube-prometheus-stack. If this "
    "program installs it, put that in the release's depends_on. Or remove alerts.",
    severity=Severity.ERROR,
)
ALERTS_LACK_METRICS = listed_rule(
    "alerts-lack-metrics",
    "`values` changes the exporter or its ServiceMonitor, so that an alert may never fire, or may "
    "not name its node.",
    "Add what the finding lists, or leave those values to gpufleet.",
)
