import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gpufleet import Pool, Refused
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.chart.lines import LINES
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import errors
from gpufleet.core.plan.derive import Options
from gpufleet.core.plan.release import plan_operator
from gpufleet.core.values import leaves

NFD_GC = "node-feature-discovery.gc.tolerations"
PER_POOL = {"driver.nvidiaDriverCRD.enabled": True, "driver.nvidiaDriverCRD.deployDefaultCR": False}
PREINSTALLED = {"driver.enabled": False, "toolkit.enabled": False}
FROM_FILE = {"toolkit.env": [{"name": "RUNTIME_CONFIG_SOURCE", "value": "file"}]}
GOOGLE = "/home/kubernetes/bin/nvidia"
SNAP = "/var/snap/microk8s"


def env(**variables):
    return {"toolkit.env": [{"name": name, "value": value} for name, value in variables.items()]}


def flat(*pools, **options):
    values = dict(leaves(plan_operator(pools, **options).values))
    values.pop(NFD_GC, None)
    return values


EXPECTED = {
    "eks-al2023": {**PREINSTALLED, "cdi.enabled": False},
    "eks-bottlerocket": {**PREINSTALLED, "devicePlugin.enabled": False},
    "eks-auto": {**PREINSTALLED, "devicePlugin.enabled": False},
    "eks-ubuntu": PER_POOL,
    "gke-cos": {
        "driver.enabled": False,
        "hostPaths.driverInstallDir": GOOGLE,
        "toolkit.installDir": GOOGLE,
        **FROM_FILE,
    },
    "gke-ubuntu": PER_POOL | FROM_FILE,
    "aks": PER_POOL | FROM_FILE,
    "talos": {**PREINSTALLED, "hostPaths.driverInstallDir": "/usr/local"},
    "claudie": {**PER_POOL, "cdi.nriPluginEnabled": True},
    "k3s": {**PER_POOL, "cdi.nriPluginEnabled": True},
    "rke2": PER_POOL | env(CONTAINERD_SOCKET="/run/k3s/containerd/containerd.sock"),
    "rke": PER_POOL,
    "microk8s": PER_POOL
    | env(
        CONTAINERD_CONFIG=f"{SNAP}/current/args/containerd-template.toml",
        CONTAINERD_SOCKET=f"{SNAP}/common/run/containerd.sock",
        RUNTIME_CONFIG_SOURCE=f"file={SNAP}/current/args/containerd.toml",
    ),
    "k0s": PER_POOL
    | env(
        CONTAINERD_CONFIG="/run/k0s/containerd-cri.toml",
        CONTAINERD_SOCKET="/run/k0s/containerd.sock",
        RUNTIME_DROP_IN_CONFIG="/etc/k0s/containerd.d/nvidia.toml",
        CONTAINERD_RUNTIME_CLASS="nvidia",
        RUNTIME_EXECUTABLE_PATH="/var/lib/k0s/bin/containerd",
        RUNTIME_CONFIG_SOURCE="file=/etc/k0s/containerd.toml",
    )
    | {"hostPaths.kubeletRootDir": "/var/lib/k0s/kubelet"},
    "oke": {**PREINSTALLED, "devicePlugin.enabled": False},
    "oke-custom": PER_POOL,
    "kubeadm": PER_POOL,
    "openshift": {**PER_POOL, "platform.openshift": True, "operator.use_ocp_driver_toolkit": True},
}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_platform_gets_its_values_and_no_others(platform):
    assert flat(Pool("a", platform)) == EXPECTED[platform]


def test_aks_with_a_preinstalled_toolkit_uses_its_runtime_class():
    pool = Pool("a", "aks", host_driver=True, host_toolkit=True)
    assert flat(pool) == {**PREINSTALLED, "operator.runtimeClass": "nvidia-container-runtime"}


@pytest.mark.parametrize(
    ("gpus", "is_off"), [(["L4", "T4"], True), (["L4", "H100"], False), (["L4", None], False)]
)
def test_the_mig_manager_is_off_when_no_pool_can_use_it(gpus, is_off):
    pools = [Pool(f"p{n}", "eks-al2023", gpu=gpu) for n, gpu in enumerate(gpus)]
    assert (flat(*pools).get("migManager.enabled") is False) is is_off


def test_taints_reach_the_operands_the_nfd_worker_and_the_pools_own_driver():
    spot = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    pools = [Pool("a", "kubeadm", taints=["spot=true:NoSchedule"]), Pool("b", "kubeadm")]
    values = flat(*pools)
    assert [t["key"] for t in values["daemonsets.tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert spot in values["node-feature-discovery.worker.tolerations"]
    assert [spot in item["spec"]["tolerations"] for item in plan_operator(pools).after] == [
        True,
        False,
    ]


def test_each_pool_gets_a_pinned_driver_that_fits_its_gpu():
    pools = [
        Pool("old", "kubeadm", gpu="V100"),
        Pool("new", "kubeadm", gpu="H100"),
        Pool("pinned", "kubeadm", gpu="L4", driver_version="580.126.20"),
        Pool("own", "kubeadm", host_driver=True),
    ]
    specs = [item["spec"] for item in plan_operator(pools).after]
    assert {spec["nodeSelector"]["gpufleet.io/pool"]: spec["version"] for spec in specs} == {
        "old": "580.173.02",
        "new": "595.91.07",
        "pinned": "580.126.20",
    }


def test_driver_overrides_reach_the_per_pool_drivers():
    driver = {
        "version": "580.126.20",
        "repository": "mirror.example/nvidia",
        "imagePullSecrets": ["pull"],
        "manager": {"repository": "mirror.example/native"},
        "upgradePolicy": {"gpuPodDeletion": {"force": True}},
    }
    (item,) = plan_operator([Pool("a", "kubeadm")], overrides={"driver": driver}).after
    spec = item["spec"]
    assert (spec["version"], spec["repository"]) == ("580.126.20", "mirror.example/nvidia")
    assert spec["imagePullSecrets"] == ["pull"]
    assert spec["manager"]["image"] == "k8s-driver-manager"
    assert spec["upgradePolicy"] == {"podDeletion": {"force": True}}


@pytest.mark.parametrize(("version", "branch"), [({}, "595"), ({"version": 580}, "580")])
def test_a_precompiled_driver_is_named_by_its_branch_in_the_crds_types(version, branch):
    driver = {"usePrecompiled": True, "rdma": {"enabled": "true"}, **version}
    (item,) = plan_operator([Pool("a", "kubeadm")], overrides={"driver": driver}).after
    assert (item["spec"]["version"], item["spec"]["rdma"]) == (branch, {"enabled": True})


def test_talos_serves_containers_and_vms_with_one_operator():
    pools = Pool("c", "talos", gpu="H100"), Pool("v", "talos", workload="vm-passthrough")
    sandbox = {"sandboxWorkloads.enabled": True, "vfioManager.enabled": False}
    assert flat(*pools) == EXPECTED["talos"] | sandbox


def test_a_short_scrape_interval_shortens_the_timeout():
    values = flat(Pool("a", "kubeadm"), options=Options(monitor_interval="5s"))
    assert values["dcgmExporter.serviceMonitor.scrapeTimeout"] == "5s"


TAINTS = st.builds(
    "{}:{}".format,
    st.sampled_from(["spot=true", "team=ml", "nvidia.com/gpu=present", "example.com/dedicated"]),
    st.sampled_from(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
)
# A card that the node image's driver may not support draws a warning whatever the values are.
GPU_NAMES = [None, *(name for name, gpu in GPUS.items() if gpu.runs_on(580))]
SHARING = [None, None, 2, {"mps": 3}, "1g.10gb", {"mig": "1g.24gb", "time_slicing": 2}]


@st.composite
def fleets(draw):
    family = draw(st.sampled_from(sorted({row.family for row in PLATFORMS.values()})))
    platforms = [name for name, row in PLATFORMS.items() if row.family == family]
    host_toolkit = draw(st.booleans())

    def pool(name):
        settings = {
            "platform": draw(st.sampled_from(platforms)),
            "gpu": draw(st.sampled_from(GPU_NAMES)),
            "taints": draw(st.lists(TAINTS, max_size=3)),
            "workload": draw(st.sampled_from(["container", "container", "vm-passthrough"])),
            "host_driver": draw(st.booleans()),
            "host_toolkit": host_toolkit,
            "relabels_nodes": draw(st.booleans()),
        }
        try:
            return Pool(name, **settings, sharing=draw(st.sampled_from(SHARING)))
        except Refused:
            return Pool(name, **settings)

    return [pool(f"p{number}") for number in range(draw(st.integers(1, 4)))]


def on(version):
    return Options(chart_version=version)


RELEASES = [line.release for line in LINES.values()]
# No values can make these platforms work with the oldest line.
TOO_OLD = {"claudie": "runtime-config-overwritten", "talos": "chart-too-old-for-talos"}


@pytest.mark.parametrize("version", RELEASES)
@given(pools=fleets())
def test_derived_values_draw_no_finding_for_pools_that_we_accept(version, pools):
    findings = plan_operator(pools, options=on(version)).findings
    refusals = {"pools-disagree", "driver-without-toolkit", "mig-on-talos"}
    assume(not refusals & {f.rule for f in errors(findings)})
    on_oldest = ("chart-out-of-support", TOO_OLD.get(pools[0].platform.family))
    expected = on_oldest if version == RELEASES[0] else ()
    if pools[0].platform.kubelet_dir and version != RELEASES[-1]:
        expected += ("wrong-kubelet-root",)  # Those charts have no key for it.
    assert [finding for finding in findings if finding.rule not in expected] == []


@given(fleets(), st.sampled_from(RELEASES))
def test_every_value_has_a_reason_and_differs_from_the_default(pools, version):
    chart = ChartValues({}, version)
    for key, value, reason in plan_operator(pools, options=on(version)).derived:
        assert reason
        assert value != chart.default(key)


@given(fleets())
def test_the_drivers_are_the_same_on_every_line(pools):
    oldest, *others = (plan_operator(pools, options=on(version)).after for version in RELEASES)
    assert others == [oldest] * len(others)


@given(fleets())
def test_the_order_of_the_pools_changes_nothing(pools):
    forwards = plan_operator(pools)
    assume(not forwards.findings)
    assert forwards.values == plan_operator(pools[::-1]).values
