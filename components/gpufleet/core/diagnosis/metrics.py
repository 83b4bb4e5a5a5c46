"""The chain from a GPU to Prometheus, in order. GPUs work without it, so all are warnings."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from posixpath import normpath, split

from gpufleet.core.chart.values import KUBELET_ROOT
from gpufleet.core.diagnosis import scraping
from gpufleet.core.diagnosis.evidence import Evidence, Running
from gpufleet.core.diagnosis.scraping import EXPORTER_ROLES, SERVICE_MONITOR, pairs, title
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Finding, Findings, Severity
from gpufleet.core.kube import affinity, labels
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.objects import Object, labels_of, manifest, name_of, namespace_of
from gpufleet.core.kube.prometheus import Selection
from gpufleet.core.rules.base import Rule, Violation, register
from gpufleet.core.rules.kubelet import wrong_kubelet_root
from gpufleet.core.values import lookup, mappings_in

_EXPORTER, _MONITOR = "dcgmExporter", "dcgmExporter.serviceMonitor"
_LABELS = f"{_MONITOR}.additionalLabels"
_NAMES_PODS = "DCGM_EXPORTER_KUBERNETES"
_OPENSHIFT = "openshift.io/cluster-monitoring"
_AGENTS_ANNOTATIONS = ("ad.datadoghq.com/", "k8s.grafana.com/", "co.elastic.metrics/")


@dataclass
class Chain:
    snapshot: Snapshot
    nodes: Mapping[str, Sequence[Evidence]]
    """The nodes of each pool."""
    faulty: Collection[str]
    """The nodes on which the operands' chain has found a fault."""
    reported: Sequence[Finding]
    waived: Collection[str]

    @cached_property
    def exporter(self) -> Object | None:
        return scraping.operators_exporter(self.snapshot)

    @property
    def settings(self) -> Object:
        owner = self.snapshot.policy or self.snapshot.gpu_clusters[0]
        return lookup(owner, f"spec.{_EXPORTER}") or {}

    @property
    def is_off(self) -> bool:
        # A GPUCluster without this section has no exporter.
        by_default = bool(self.snapshot.policy or self.settings)
        return not (self.exporter or self.settings.get("enabled", by_default))

    @property
    def expecting(self) -> list[Object]:
        """The monitors that were written for a DCGM exporter."""
        return [*filter(scraping.is_meant_for_exporter, self.snapshot.monitoring.monitors)]

    @cached_property
    def reaching(self) -> list[Object]:
        return (
            scraping.monitors_of(self.exporter, self.snapshot.monitoring) if self.exporter else []
        )

    @cached_property
    def needs_monitor(self) -> bool:
        """Whether nothing scrapes the exporter, as far as that can be told."""
        monitoring, exporter = self.snapshot.monitoring, self.exporter
        if not (exporter and monitoring.is_complete) or scraping.is_scraped(exporter, monitoring):
            return False
        # Those jobs are in a Secret, and NVIDIA's guide scrapes the exporter with one.
        has_jobs = any(lookup(it, "spec.additionalScrapeConfigs") for it in monitoring.servers)
        wanted = ("dcgm", "gpu-metrics", namespace_of(exporter))
        has_config = any(w in str(it.get("spec")) for it in monitoring.configs for w in wanted)
        notes = lookup(exporter, "spec.template.metadata.annotations", {})
        has_agent = any(key.startswith(_AGENTS_ANNOTATIONS) for key in notes)
        is_annotated = has_agent or notes.get("prometheus.io/scrape") == "true"
        namespace = monitoring.namespaces.get(namespace_of(exporter), {})
        has_opted_out = labels_of(namespace).get(_OPENSHIFT) == "false"
        return not (has_jobs or has_config or is_annotated or has_opted_out)


METRICS: dict[str, Rule[Chain]] = {}
link = partial(register, METRICS, Severity.WARNING)


def first_broken_link(chain: Chain, waiving: Findings) -> list[Finding]:
    """Returns the first fault of the whole chain, after those of pools that lack the exporter."""
    snapshot = chain.snapshot
    others = (it for it in scraping.exporters(snapshot) if it is not chain.exporter)
    if not snapshot.monitoring.servers or any(
        not chain.exporter or scraping.is_scraped(it, snapshot.monitoring) for it in others
    ):
        return []
    found = waiving.add(exporter_missing.findings(chain))
    pods = (pod for pods in snapshot.pods.values() for pod in pods)
    if chain.nodes and not any(pod.role in EXPORTER_ROLES and pod.is_ready for pod in pods):
        return found
    for rule in (it for it in METRICS.values() if it is not exporter_missing):
        if later := waiving.add(rule.findings(chain)):
            return [*found, later[0]]
    return found


@link("exporter-missing", names_pools=True)
def exporter_missing(chain: Chain) -> Iterator[Violation]:
    """The cluster has a Prometheus, but the DCGM exporter has no pod on nodes whose GPUs work. An
    exporter that was turned off, everywhere or by a node's label, is reported only if a monitor
    still expects it. The operands' own findings cover a pod that fails or lacks a toleration.

    Fix: Turn the exporter on, or remove the monitor that expects it.
    """
    namespace = chain.snapshot.operator_namespace
    expecting = [it for it in chain.expecting if scraping.looks_in(it, namespace)]
    if chain.is_off:
        for monitor in expecting[:1]:
            message = f"The DCGM exporter is off, so the {title(monitor)} finds no GPU metrics."
            fix = f"Set {_EXPORTER}.enabled to true, or delete that monitor."
            yield Violation(f"{_EXPORTER}.enabled", message, fix)
        return
    for pool, cases in sorted(chain.nodes.items()):
        bare = (it for it in cases if not any(pod.role in EXPORTER_ROLES for pod in it.pods))
        for case in (it for it in bare if it.name not in chain.faulty):
            if why := _why_absent(case, chain.exporter, is_expected=bool(expecting)):
                message = f"Pool {pool!r} has no GPU metrics from node {case.name}: {why[0]}"
                yield Violation(_EXPORTER, message, why[1], pool=pool)
                break


def _why_absent(
    case: Evidence, exporter: Object | None, *, is_expected: bool
) -> tuple[str, str] | None:
    is_held = case.label(labels.ALL_OPERANDS) == "false"
    if is_held or case.is_recent() or not (case.site.pool.runs_containers and case.offers_gpus):
        return None
    if not exporter:
        return "the DCGM exporter has no DaemonSet.", "Read the operator's log."
    daemonset = Running.of(exporter)
    key = labels.DEPLOY_PREFIX + daemonset.role
    if (value := case.label(key)) not in ("", "true"):
        if value.startswith("paused-") or not is_expected:
            return None
        fix = "Set the label to true, or waive this rule for the pool."
        return f"the label {key}={value} keeps the DCGM exporter off.", fix
    if daemonset not in case.selecting:
        fix = f"Check the node's label {key}, and the DaemonSet's affinity."
        return f"{daemonset} does not select the node.", fix
    if case.blocking(daemonset) or case.delaying(daemonset) or case.refusal_of(daemonset):
        return None
    fix = f"Run: kubectl describe daemonset -n {daemonset.namespace} {daemonset.name} {ON_CLUSTER}"
    return f"{daemonset} has not scheduled a pod there.", fix


@link("exporter-not-reached")
def exporter_not_reached(chain: Chain) -> Iterator[Violation]:
    """No monitor leads to the DCGM exporter's pods. A Service must select the pods' labels, and a
    ServiceMonitor must select that Service's namespace and labels, and name its port. A PodMonitor
    selects the pods and names their port itself.

    Fix: The finding gives the labels or the port's name.
    """
    exporter, monitoring = chain.exporter, chain.snapshot.monitoring
    if not (exporter and chain.needs_monitor) or chain.reaching:
        return
    for monitor in sorted(chain.expecting, key=lambda it: name_of(it) != name_of(exporter)):
        yield from (Violation(_MONITOR, *it) for it in scraping.gaps(monitor, exporter, monitoring))
    if not (chain.expecting or scraping.services_of(exporter, monitoring)):
        yield Violation(_EXPORTER, *scraping.no_service(exporter, monitoring))


@link("metrics-name-no-pods")
def metrics_name_no_pods(chain: Chain) -> Iterator[Violation]:
    """The DCGM exporter cannot say which pod uses a GPU, so its metrics lack the labels `pod` and
    `namespace`. It needs `DCGM_EXPORTER_KUBERNETES=true`, and the kubelet's `pod-resources` folder.
    The kubelet's root is taken from where storage drivers register, or else from the platform.

    Fix: Remove that variable from `dcgmExporter.env`, or set `hostPaths.kubeletRootDir`.
    """
    if not chain.exporter:
        return
    start = "GPU metrics name no pods, as the exporter"
    variables = (it for c in scraping.containers_of(chain.exporter) for it in c.get("env", ()))
    value = {it["name"]: it.get("value", "") for it in variables}.get(_NAMES_PODS, "")
    if value.lower() in ("false", "f", "0"):
        key = f"{_EXPORTER}.env"
        yield Violation(key, f"{start} has {_NAMES_PODS}={value}.", f"Remove it from {key}.")
    is_waived = any(it.partition(":")[0] == wrong_kubelet_root.name for it in chain.waived)
    if is_waived or any(it.key == KUBELET_ROOT for it in chain.reported):
        return
    for used in _roots(chain.exporter, "pod-resources"):
        for case in (cases[0] for cases in chain.nodes.values()):
            real = _kubelet_roots(case)
            if real and used not in real and case.site.pool.runs_containers:
                message = (
                    f"{start} looks in {used}, and the kubelet of {case.name} is in {real[0]}."
                )
                fix = (
                    f"Set {KUBELET_ROOT} to {real[0]}, which needs chart 26.7. Or, on each node, "
                    f"link {used}/pod-resources to the one there and waive this rule."
                )
                yield Violation(KUBELET_ROOT, message, fix)


def without_disproved(findings: Sequence[Finding], chain: Chain) -> list[Finding]:
    """Drops `wrong-kubelet-root` if the nodes show that the exporter looks in the right folder."""
    used = {*_roots(chain.exporter or {}, "pod-resources")}
    cases = (nodes[0] for nodes in chain.nodes.values())
    is_found = used and all(used.intersection(_kubelet_roots(it)) for it in cases)
    return [it for it in findings if not (is_found and it.rule == wrong_kubelet_root.name)]


def _roots(daemonset: Object, folder: str) -> list[str]:
    """Returns the parent of each of the host's folders of this name that a DaemonSet mounts."""
    volumes = mappings_in(lookup(daemonset, "spec.template.spec.volumes"))
    paths = (split(normpath(str(lookup(it, "hostPath.path")))) for it in volumes)
    return [root for root, name in paths if name == folder]


def _kubelet_roots(case: Evidence) -> list[str]:
    """Returns the paths that are known to lead to the root folder of a node's kubelet."""
    platform, node_labels = case.site.pool.platform, labels_of(case.node)
    if platform.linked_kubelet_dir:
        return []
    registered = [
        root
        for it in case.snapshot.other_daemonsets
        for root in _roots(it, "plugins_registry")
        if affinity.selects(Running.of(it).pod_spec, node_labels, case.name)
    ]
    return registered or [*filter(None, [platform.kubelet_dir])]


@link("monitor-missing")
def monitor_missing(chain: Chain) -> Iterator[Violation]:
    """The cluster has a Prometheus, but no ServiceMonitor or PodMonitor for the DCGM exporter.
    Before chart 26.7 the operator makes one only if asked to. Since then, it skips the monitor
    if the Prometheus Operator's CRDs are not installed yet.

    Fix: Set `dcgmExporter.serviceMonitor.enabled` to true. If it is, restart the operator.
    """
    exporter = chain.exporter
    if not (exporter and chain.needs_monitor) or chain.reaching or chain.expecting:
        return
    message, namespace = "The DCGM exporter has no ServiceMonitor.", namespace_of(exporter)
    if lookup(chain.settings, "serviceMonitor.enabled"):
        message += (
            " The operator skips it if it starts before the Prometheus Operator's CRDs exist."
        )
        fix = f"Run: kubectl rollout restart deployment/gpu-operator -n {namespace} {ON_CLUSTER}"
    else:
        fix = f"Set {_MONITOR}.enabled to true."
        given = lookup(chain.settings, "serviceMonitor.additionalLabels", {})
        monitor = manifest("", SERVICE_MONITOR, name_of(exporter), namespace)
        monitor["metadata"]["labels"] = {"app": name_of(exporter), **given}
        lacking = _nearest(chain, [monitor])[2].labels
        fix += f" Add {pairs(lacking)} to {_LABELS}." if lacking else ""
    yield Violation(f"{_MONITOR}.enabled", message, fix)


@link("monitor-not-scraped")
def monitor_not_scraped(chain: Chain) -> Iterator[Violation]:
    """The DCGM exporter has a monitor, but no Prometheus or PrometheusAgent selects both its labels
    and its namespace. That of kube-prometheus-stack wants the label `release`. OpenShift's wants
    `openshift.io/cluster-monitoring=true` on the namespace, which the operator adds only to
    `nvidia-gpu-operator`.

    Fix: Add the labels that the finding gives, or widen the selectors of the Prometheus.
    """
    if not (chain.exporter and chain.needs_monitor and chain.reaching):
        return
    server, monitor, (lacking, namespace_lacks) = _nearest(chain, chain.reaching)
    item, namespace = scraping.SELECTED_AS[monitor["kind"]], namespace_of(monitor)
    is_operators = title(monitor) == title({**chain.exporter, "kind": SERVICE_MONITOR})
    steps = []
    if lacking is None:
        steps.append(f"Give the {title(server)} a {item}Selector that matches it, such as {{}}.")
    elif lacking:
        steps.append(f"Add {pairs(lacking)} to {_LABELS if is_operators else 'its labels'}.")
    if namespace_lacks is None:
        steps.append(
            f"Give the {title(server)} a {item}NamespaceSelector that matches {namespace}."
        )
    elif namespace_lacks:
        words = shlex.join([namespace, *(f"{k}={v}" for k, v in namespace_lacks.items())])
        steps.append(f"Run: kubectl label namespace {words} {ON_CLUSTER}")
    wants = f"wants the labels {pairs(lacking)}" if lacking else "selects no such monitor"
    why = f"does not look in the namespace {namespace}" if lacking == {} else wants
    message = f"No Prometheus selects the {title(monitor)}. The {title(server)} {why}."
    yield Violation(_MONITOR, message, " ".join(steps))


def _nearest(chain: Chain, monitors: Sequence[Object]) -> tuple[Object, Object, Selection]:
    """Returns the server and the monitor that need the least change, and what they lack."""
    monitoring = chain.snapshot.monitoring

    def needs(server: Object, monitor: Object) -> Selection:
        found, own = scraping.selection(server, monitor, monitoring), labels_of(monitor)
        if found.labels is not None:
            return found
        # Another value for a label that is there already may do, but the operator sets `app`.
        kept = {**monitor["metadata"], "labels": {k: v for k, v in own.items() if k == "app"}}
        wanted = scraping.selection(server, {**monitor, "metadata": kept}, monitoring).labels or {}
        return found._replace(labels={k: v for k, v in wanted.items() if own.get(k) != v} or None)

    options = ((s, m, needs(s, m)) for s in monitoring.servers for m in monitors)
    return min(options, key=lambda it: (it[2].count(None), sum(map(bool, it[2]))))
