"""`check` judges the operator together with the plugins and Prometheus servers beside it."""

import pytest

from gpufleet.core.chart import neighbours
from gpufleet.core.values import nested
from support import as_values
from support.gitops import GOOD, flux, manifest, umbrella

SECOND, TWICE, UNSELECTED = "second-device-plugin", "gpus-offered-twice", "monitor-not-selected"
STACK, STANDALONE = "kube-prometheus-stack", "nvidia-device-plugin"
LABELS = "dcgmExporter.serviceMonitor.additionalLabels"
SPEC = "prometheus.prometheusSpec"
OPT_OUT = "--label=nvidia.com/gpu.deploy.device-plugin=false"


def release(chart, values=None, name="other", **spec):
    chart = {"spec": {"chart": chart}}
    return manifest("HelmRelease", name, chart=chart, values=as_values(values or {}), **spec)


def operator(values=None, **spec):
    return flux(values={**GOOD, **as_values(values or {})}, **spec)


def daemonset(image="nvcr.io/nvidia/k8s-device-plugin:v0.17.0", command=None, **pod):
    pod["containers"] = [{"image": image, "command": command}]
    return manifest("DaemonSet", "plugin", "apps/v1", template={"spec": pod})


def prometheus(selector, namespaces, kind="Prometheus"):
    spec = {"serviceMonitorSelector": selector, "serviceMonitorNamespaceSelector": namespaces}
    server = manifest(kind, "main", "monitoring.coreos.com/v1", **spec)
    server["metadata"]["namespace"] = "monitoring"
    return server


@pytest.fixture
def judge(check_tree):
    """Returns the findings of these rules in some files, or in one file of documents."""

    def run(files, *options):
        files = files if isinstance(files, dict) else {"all.yaml": tuple(files)}
        result = check_tree(files, ".", "--platform=eks-al2023", *options)
        assert result.status != 2, result.said
        found = [*result.findings, *({**it, "severity": "note"} for it in result.assumptions)]
        run.found = [it for it in found if it["rule"] in (SECOND, TWICE, UNSELECTED)]
        return [(it["rule"], it["severity"]) for it in run.found]

    return run


@pytest.mark.parametrize(
    ("other", "options", "expected"),
    [
        (release("hami"), ["--label=gpu=on"], (SECOND, "error")),
        (release("hami"), [], (SECOND, "warning")),
        (release("hami"), ["--label=team=ml"], (SECOND, "note")),
        (release("hami"), ["--label=gpu=off"], None),
        (release("hami"), ["--label=gpu=on", OPT_OUT], None),
        (release("hami"), ["--label=gpu=on", "--taint=nvidia.com/gpu=present:NoSchedule"], None),
        (release("hami", {"devicePlugin.enabled": False}), ["--label=gpu=on"], None),
        (release("hami", {"devicePlugin.nvidiaNodeSelector.gpu": None}), [], (SECOND, "error")),
        (release("hami", {"resourceName": "example.com/gpu"}), ["--label=gpu=on"], (TWICE, "note")),
        (release("hami-webui"), ["--label=gpu=on"], None),
        (release(STANDALONE), [], (SECOND, "error")),
        (release(STANDALONE, {"nodeSelector.pool": "a"}), ["--label=pool=b"], None),
        (release(STANDALONE, {"devicePlugin.enabled": "${ON}"}), [], (SECOND, "warning")),
        (
            release(STANDALONE, valuesFrom=[{"kind": "Secret", "name": "x"}]),
            [],
            (SECOND, "warning"),
        ),
        (release(f"oci://ghcr.io/nebuly-ai/helm-charts/{STANDALONE}"), [], (SECOND, "warning")),
        (release("volcano-vgpu-device-plugin"), [], (TWICE, "warning")),
        (release("nvidia-dra-driver-gpu"), [], (TWICE, "warning")),
        (release("nvidia-dra-driver-gpu", {"resources.gpus.enabled": False}), [], None),
        (daemonset(), [], (SECOND, "error")),
        (daemonset(command=["gpu-feature-discovery"]), [], None),
        (daemonset("registry.example.com/acs/k8s-gpushare-plugin:v2"), [], (TWICE, "warning")),
        (daemonset("busybox"), [], None),
    ],
)
def test_a_second_plugin_in_the_same_file(judge, other, options, expected):
    assert judge([operator(), other], *options) == ([expected] if expected else [])


def test_a_gpu_cluster_clashes_with_a_second_dra_driver_and_with_a_plugin(judge):
    dra = operator({"gpuCluster.deployCR": True, "clusterPolicy.deployCR": False})
    found = judge([dra, release("dra-driver-nvidia-gpu"), release(STANDALONE)])
    assert found == [(SECOND, "error"), (TWICE, "warning")]


@pytest.mark.parametrize(
    "files",
    [
        {"a.yaml": manifest("Application", "a", source={"chart": STANDALONE})},
        {"a.yaml": manifest("HelmChart", "a", chart=f"nvdp/{STANDALONE}")},
        {"helmfile.yaml": {"releases": [{"name": "a", "chart": f"nvdp/{STANDALONE}"}]}},
        {"a/fleet.yaml": {"helm": {"chart": STANDALONE, "repo": "https://example.com"}}},
        {"a/kustomization.yaml": {"helmCharts": [{"name": STANDALONE, "repo": "https://a.test"}]}},
        {"a/Chart.yaml": umbrella(name=STANDALONE)},
        {"a.tf": f'resource "helm_release" "a" {{\n  chart = "{STANDALONE}"\n}}\n'},
        {"a.yaml": daemonset()},
    ],
    ids=lambda files: next(iter(files)),
)
def test_every_reader_finds_it_and_another_file_is_less_sure(judge, files):
    assert judge({"gpu.yaml": operator(), **files}) == [(SECOND, "warning")]


@pytest.mark.parametrize(
    ("files", "reported"),
    [
        ({"a/gpu.yaml": operator(), "b/gpu.yaml": operator(), "b/x.yaml": daemonset()}, ["b"]),
        ({"a/gpu.yaml": operator(), "b/gpu.yaml": operator(), "x.yaml": daemonset()}, ["a", "b"]),
        ({"clusters/a/gpu.yaml": operator(), "clusters/b/x.yaml": daemonset()}, []),
        ({"clusters/a/gpu.yaml": operator(), "clusters/base/x.yaml": daemonset()}, ["clusters"]),
        ({"a/gpu.yaml": operator(), "examples/x.yaml": daemonset()}, []),
    ],
)
def test_a_plugin_belongs_to_the_nearest_operator(judge, files, reported):
    judge(files)
    assert [it["file"].partition("/")[0] for it in judge.found] == reported


def test_applications_for_two_clusters_do_not_clash(judge):
    def application(chart, cluster):
        source = {"chart": chart, "helm": {"valuesObject": GOOD}}
        return manifest("Application", chart, source=source, destination={"name": cluster})

    assert judge([application("gpu-operator", "a"), application(STANDALONE, "b")]) == []
    assert judge([application("gpu-operator", "a"), application(STANDALONE, "a")]) != []


def test_what_one_overlay_deploys_is_one_cluster_with_its_patches(judge):
    files = {"gpu/release.yaml": operator(), "plugin/set.yaml": daemonset()}
    overlay = {"resources": ["../gpu/release.yaml", "../plugin/set.yaml"]}
    assert judge({**files, "prod/kustomization.yaml": overlay}) == [(SECOND, "error")]
    patch = manifest("DaemonSet", "plugin", template=nested("spec.nodeSelector.pool", "old"))
    files |= {"prod/kustomization.yaml": {**overlay, "patches": [{"path": "patch.yaml"}]}}
    assert judge({**files, "prod/patch.yaml": patch}, "--label=pool=new") == []


def test_a_neighbour_that_cannot_be_read_does_not_fail_the_run(judge):
    broken = release(STACK) | {"spec": {"chart": {"spec": {"chart": STACK}}, "values": [1]}}
    found = judge({"gpu.yaml": operator(), "a.yaml": broken, "b.yaml": "chart: hami\n\t: ["})
    assert found == [(UNSELECTED, "note")]


def test_every_chart_is_noticed_in_a_file():
    patterns = [it.chart for it in neighbours.PRODUCTS if it.chart]
    assert all(map(neighbours.is_mentioned_in, [*patterns, *neighbours.PROMETHEUS_CHARTS]))


BY_TEAM = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["ml", "web"]}]}


@pytest.mark.parametrize(
    ("other", "labels"),
    [
        (release(STACK), {"release": "other"}),
        (release(STACK, releaseName="kps"), {"release": "kps"}),
        (release(STACK, targetNamespace="obs"), {"release": "obs-other"}),
        (release(STACK, {f"{SPEC}.serviceMonitorSelector": BY_TEAM}), {"team": "ml"}),
        (manifest("Application", "obs", source={"chart": STACK}), {"release": "obs"}),
        (prometheus(BY_TEAM, {}, "PrometheusAgent"), {"team": "ml"}),
    ],
)
def test_the_labels_that_are_offered_make_it_selected(judge, other, labels):
    for wrong in ({}, dict.fromkeys(labels, "stale")):
        assert judge({"a.yaml": operator({LABELS: wrong}), "b.yaml": other}) == [
            (UNSELECTED, "warning")
        ]
        assert "{}: {}".format(*next(iter(labels.items()))) in judge.found[0]["fix_yaml"]
    assert judge({"a.yaml": operator({LABELS: labels}), "b.yaml": other}) == []


@pytest.mark.parametrize(
    ("others", "severity"),
    [
        ([release(STACK, {f"{SPEC}.serviceMonitorSelectorNilUsesHelmValues": False})], None),
        ([release(STACK, {"prometheus.enabled": False})], None),
        ([release(STACK, {f"{SPEC}.additionalScrapeConfigs": [{"job_name": "gpu"}]})], None),
        ([release(STACK), prometheus({}, {})], None),
        ([release(STACK), release("victoria-metrics-k8s-stack", name="vm")], None),
        ([release(STACK), manifest("PodMonitor", "own", selector={"app": "dcgm"})], None),
        ([release("rancher-monitoring")], None),
        ([release(STACK, releaseName="${NAME}")], "warning"),
        ([release(STACK, valuesFrom=[{"kind": "Secret", "name": "x"}])], "note"),
        ([prometheus(None, {})], "warning"),
        ([prometheus({}, None)], "warning"),
        ([prometheus({"matchLabels": {"app": "nvidia-dcgm-exporter"}}, {})], None),
        ([prometheus({}, {"matchLabels": {"kubernetes.io/metadata.name": "gpu"}})], None),
        ([prometheus({}, BY_TEAM)], "note"),
        ([prometheus({}, BY_TEAM), manifest("Namespace", "gpu")], "warning"),
        ([prometheus({"matchLabels": {"release": "${NAME}"}}, {})], None),
        ([prometheus({"matchLabels": 1, "matchExpressions": [{}]}, "all")], None),
    ],
)
def test_whether_some_prometheus_scrapes_the_exporter(judge, others, severity):
    found = judge([operator(targetNamespace="gpu"), *others])
    assert found == ([(UNSELECTED, severity)] if severity else [])


def test_an_unknown_namespace_is_only_noted(judge):
    assert judge([operator(), prometheus({}, None)]) == [(UNSELECTED, "note")]


def test_an_older_chart_makes_no_monitor_unless_asked(judge):
    switch, server = "dcgmExporter.serviceMonitor.enabled", prometheus({}, {})
    judge([operator(), server], "--chart-version=v26.3.3")
    assert [it["key"] for it in judge.found] == [switch]
    for is_on in (True, False):
        assert judge([operator({switch: is_on}), server], "--chart-version=v26.3.3") == []


@pytest.mark.parametrize("junk", [None, 1, "text", "${X}", [1], [{"a": []}], {"a": {"b": [1]}}])
def test_misshapen_neighbours_give_no_traceback(judge, junk):
    keys = ("resourceName", "nodeSelector", "affinity", "tolerations", "devicePlugin", "prometheus")
    others = [
        *(release(chart, dict.fromkeys(keys, junk)) for chart in ("hami", STANDALONE, STACK)),
        release(STACK, {f"{SPEC}.serviceMonitorSelector": junk}, targetNamespace=junk),
        manifest("Application", "a", source={"chart": STACK}, destination={"name": junk}),
        daemonset(nodeSelector=junk, affinity=junk, tolerations=junk),
        manifest("DaemonSet", "b", template=junk),
        prometheus({"matchLabels": junk, "matchExpressions": junk}, junk) | {"metadata": junk},
    ]
    for other in others:
        assert len(judge([operator(targetNamespace="gpu"), other])) <= 1
