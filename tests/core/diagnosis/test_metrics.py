"""Each link of the chain from the DCGM exporter to Prometheus."""

import pytest

from gpufleet.core.diagnosis.snapshot import Monitoring
from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import merge
from support.exporters import EXPORTER, labelled, monitor, prometheus, service
from support.snapshots import DEPLOY, JUST_NOW, OFF, USUAL, daemonset, examine, node, pod

ON = {f"{DEPLOY}dcgm-exporter": "true"}
OF_EXPORTER = {"matchLabels": {"app": EXPORTER}}
UNSELECTED = [monitor(labels={})]
OPENSHIFT = "openshift.io/cluster-monitoring"
CLUSTER_MONITORING = prometheus(
    serviceMonitorSelector={}, serviceMonitorNamespaceSelector={"matchLabels": {OPENSHIFT: "true"}}
)


def exporter(name=EXPORTER, names_pods="true", root="/var/lib/kubelet", annotations=None):
    container = {
        "env": [{"name": "DCGM_EXPORTER_KUBERNETES", "value": names_pods}],
        "ports": [{"name": "metrics", "containerPort": 9400}],
    }
    volumes = [{"hostPath": {"path": f"{root}/pod-resources"}}]
    item = daemonset(name, nodeSelector=ON, containers=[container], volumes=volumes)
    metadata = {"labels": {"app": name}, "annotations": annotations or {}}
    return merge(item, {"spec": {"template": {"metadata": metadata}}})


def storage_driver(root):
    return daemonset("csi-node", volumes=[{"hostPath": {"path": f"{root}/plugins_registry/"}}])


def namespace(labels):
    return {"gpu-operator": labelled(manifest("v1", "Namespace", "gpu-operator"), labels)}


def own(name="mine", **spec):
    """A user's monitor, in the namespace of the Prometheus."""
    usual = {"selector": OF_EXPORTER, "namespaceSelector": {"any": True}}
    return monitor(name, "monitoring", **usual | spec)


def findings(nodes=None, exporters=None, **changes):
    usual = {
        "servers": [prometheus()],
        "monitors": [monitor()],
        "services": [service()],
        "namespaces": namespace({}),
        "configs": [],
        "is_complete": True,
    }
    monitoring = Monitoring(**{key: changes.pop(key, it) for key, it in usual.items()})
    running = [*USUAL, *([exporter()] if exporters is None else exporters)]
    nodes = nodes or [node(labels=ON)]
    diagnosis = examine(*nodes, running=running, monitoring=monitoring, **changes)
    assert all(pool.working == pool.nodes for pool in diagnosis.pools)
    # That one is about the time at which a node gets its labels.
    return [it for it in diagnosis.findings if it.rule != "opt-out-label-stripped"]


def with_label(value, **more):
    return [node(labels=ON), node("b", {f"{DEPLOY}dcgm-exporter": value}, **more)]


DRA = f"{EXPORTER}-dra"
POD_MONITOR = {"kind": "PodMonitor", "podMetricsEndpoints": [{"port": "metrics"}]}
MESH = {"kind": "PodMonitor", "selector": {}, "podMetricsEndpoints": [{"path": "/stats"}]}


@pytest.mark.parametrize(
    ("changes", "rule", "phrase"),
    [
        ({"exporters": [], "spec": {"dcgmExporter": OFF}}, "exporter-missing", "is off, so the"),
        ({"exporters": [], "monitors": []}, "exporter-missing", "has no DaemonSet"),
        ({"nodes": with_label("false")}, "exporter-missing", "node b: the label"),
        ({"nodes": [node()], "monitors": []}, "exporter-missing", "does not select the node"),
        ({"pods": [*map(pod, USUAL)]}, "exporter-missing", "has not scheduled a pod"),
        (
            {"pods": [*map(pod, USUAL), pod(EXPORTER, waiting="Error")], "monitors": []},
            "operand-failing",
            EXPORTER,
        ),
        ({"services": []}, "exporter-not-reached", "No Service selects"),
        ({"services": [service(selector={"app": "x"})]}, "exporter-not-reached", "selects app=x"),
        (
            {"monitors": [monitor(selector={"matchLabels": {"app": "dcgm-exporter"}})]},
            "exporter-not-reached",
            f"match app={EXPORTER}",
        ),
        (
            {"monitors": [own(endpoints=[{"port": "metrics"}])]},
            "exporter-not-reached",
            "the port gpu-metrics",
        ),
        ({"monitors": [own(namespaceSelector={})]}, "exporter-not-reached", "Add gpu-operator to"),
        ({"exporters": [exporter(names_pods="false")]}, "metrics-name-no-pods", "KUBERNETES=false"),
        (
            {"other_daemonsets": [storage_driver("/data/kubelet")]},
            "metrics-name-no-pods",
            "kubeletRootDir to /data/kubelet",
        ),
        (
            {"monitors": [own(**MESH)]},
            "monitor-missing",
            "enabled to true. Add release=metrics to",
        ),
        (
            {"monitors": [], "spec": {"dcgmExporter": {"serviceMonitor": {"enabled": True}}}},
            "monitor-missing",
            "rollout restart",
        ),
        ({"monitors": UNSELECTED}, "monitor-not-scraped", "Add release=metrics to dcgmExporter."),
        ({"monitors": [monitor(labels={"release": "x"})]}, "monitor-not-scraped", "Add release=m"),
        ({"monitors": [own(labels={}, **POD_MONITOR)]}, "monitor-not-scraped", "to its labels"),
        (
            {"servers": [prometheus(serviceMonitorNamespaceSelector=None)]},
            "monitor-not-scraped",
            "serviceMonitorNamespaceSelector that matches gpu-operator",
        ),
        (
            {"servers": [prometheus("a", serviceMonitorSelector=None), CLUSTER_MONITORING]},
            "monitor-not-scraped",
            f"kubectl label namespace gpu-operator {OPENSHIFT}=true",
        ),
        (
            {
                "exporters": [exporter(DRA)],
                "services": [service(DRA)],
                "monitors": [monitor(DRA, labels={})],
            },
            "monitor-not-scraped",
            f"gpu-operator/{DRA}",
        ),
        (
            {
                "exporters": [exporter(names_pods="false")],
                "monitors": UNSELECTED,
                "waive": ["metrics-name-no-pods"],
            },
            "monitor-not-scraped",
            "release=metrics",
        ),
    ],
)
def test_only_the_first_broken_link_is_reported(changes, rule, phrase):
    (found,) = findings(**changes)
    assert (found.rule, found.severity) == (rule, "warning")
    assert phrase in f"{found.message} {found.fix}"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"servers": [], "monitors": [], "services": []},
        {"servers": [prometheus(serviceMonitorSelector=None), prometheus(kind="PrometheusAgent")]},
        {"monitors": [*UNSELECTED, own()]},
        {"monitors": [own(endpoints=[{"targetPort": 9400}])]},
        {"monitors": [own(**POD_MONITOR)], "services": []},
        {"monitors": UNSELECTED, "servers": [prometheus(additionalScrapeConfigs={"name": "a"})]},
        {"monitors": [], "configs": [{"spec": {"jobName": "dcgm"}}]},
        {"monitors": [], "exporters": [exporter(annotations={"prometheus.io/scrape": "true"})]},
        {"monitors": [], "is_complete": False},
        {"monitors": [], "exporters": [], "spec": {"dcgmExporter": OFF}},
        {"exporters": [], "other_daemonsets": [exporter("my-dcgm-exporter")]},
        {"nodes": with_label("paused-for-mig-change")},
        {"nodes": with_label("", since=JUST_NOW)},
        {"nodes": with_label("false"), "waive": ["exporter-missing:gpus"]},
        {"other_daemonsets": [storage_driver("/var/lib/kubelet")]},
        {"servers": [CLUSTER_MONITORING], "namespaces": namespace({OPENSHIFT: "true"})},
        {"servers": [CLUSTER_MONITORING], "namespaces": namespace({OPENSHIFT: "false"})},
        {"servers": [CLUSTER_MONITORING], "namespaces": {}},
    ],
)
def test_it_is_silent_if_metrics_arrive_or_are_not_wanted(changes):
    assert findings(**changes) == []


def test_the_kubelet_folder_of_k0s_is_reported_once():
    on_k0s = [node(labels=ON, kubeletVersion="v1.34.1+k0s")]

    def about_root(**changes):
        return [it.rule for it in findings(on_k0s, **changes) if "kubelet" in it.key]

    moved = {"hostPaths": {"kubeletRootDir": "/var/lib/k0s/kubelet"}}
    assert about_root() == ["wrong-kubelet-root"]
    assert about_root(spec=moved) == ["metrics-name-no-pods"]
    assert about_root(spec=moved, exporters=[exporter(root="/var/lib/k0s/kubelet")]) == []
    assert about_root(other_daemonsets=[storage_driver("/var/lib/kubelet")]) == []


@pytest.mark.parametrize(
    ("container", "rules"), [("linkerd-proxy", ["monitor-missing"]), ("nvidia-dcgm-exporter", [])]
)
def test_a_monitor_of_every_pod_counts_only_if_it_keeps_the_exporter(container, rules):
    endpoints = [{"relabelings": [{"action": "keep", "regex": container}]}]
    everything = own(kind="PodMonitor", selector={}, podMetricsEndpoints=endpoints)
    servers = [prometheus(podMonitorSelector={}, podMonitorNamespaceSelector={})]
    assert [it.rule for it in findings(monitors=[everything], servers=servers)] == rules
