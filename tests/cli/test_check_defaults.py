"""What each operand tolerates by itself, and what holds for a key that a ClusterPolicy omits."""

import pytest

from gpufleet.core.chart.cluster_policy import OMITTED, live_values
from gpufleet.core.chart.keys import keys_of
from gpufleet.core.chart.lines import LINES
from support import as_values

NFD = "node-feature-discovery"
TAINTED = "--taint nvidia.com/gpu=present:NoSchedule"
DRA = {
    "gpuCluster.deployCR": True,
    "clusterPolicy.deployCR": False,
    "driver.nvidiaDriverCRD.enabled": True,
}


def policy(by_path):
    return {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "spec": as_values(by_path)}


def rules_of(result):
    return {it["rule"] for it in result.findings}


@pytest.mark.parametrize("empty", [[], None])
def test_only_a_cluster_policys_operands_tolerate_gpu_nodes_by_themselves(check, empty):
    values = {"daemonsets.tolerations": empty}
    assert check("kubeadm", as_values(values), options=TAINTED).errors == []
    result = check("kubeadm", as_values(values | DRA), options=TAINTED)
    assert [it["rule"] for it in result.errors] == ["operands-blocked-by-taint"]
    assert [it for it in result.daemonsets if NFD not in it] == ["nvidia-gpu-driver-ubuntu24.04"]


@pytest.mark.parametrize(
    ("values", "is_dropped"),
    [
        ({"daemonsets.tolerations": []}, False),
        ({"daemonsets.tolerations": [], **DRA}, True),
        (DRA, False),
        ({f"{NFD}.worker.tolerations": []}, True),
        ({f"{NFD}.worker.tolerations": [], "nfd.enabled": False}, False),
    ],
)
def test_an_empty_list_drops_the_toleration_where_none_is_built_in(check, values, is_dropped):
    assert ("gpu-toleration-dropped" in rules_of(check("kubeadm", as_values(values)))) is is_dropped


@pytest.mark.parametrize("section", ["operator", f"{NFD}.master", f"{NFD}.gc"])
@pytest.mark.parametrize(
    ("selector", "is_blocked"),
    [({"role": "gpu"}, True), ({"role": "cpu"}, False), ({"kubernetes.io/os": "linux"}, False)],
)
def test_a_controller_needs_tolerations_of_its_own(check, section, selector, is_blocked):
    values = as_values({f"{section}.nodeSelector": selector})
    found = check("kubeadm", values, options=f"{TAINTED} --label role=gpu").found
    expected = ("controller-blocked-by-taint", "warning", f"{section}.tolerations")
    assert (expected in found) is is_blocked


def test_every_omitted_key_is_one_in_which_some_chart_differs():
    for path, value in OMITTED.items():
        rows = [keys_of(line)[path] for line in LINES if path in keys_of(line)]
        assert any(row.default != value for row in rows), path


@pytest.mark.parametrize("line", LINES.values(), ids=LINES)
def test_a_bare_cluster_policy_runs_the_operators_own_choice(check, line):
    result = check("kubeadm", policy({}), options=f"{TAINTED} --chart-version {line.release}")
    assert not {"unknown-key", "operands-blocked-by-taint"} & rules_of(result)
    assert {"nvidia-dcgm", "nvidia-device-plugin-daemonset"} <= set(result.daemonsets)


@pytest.mark.parametrize("mode", ["kubevirt", "kata"])
def test_a_bare_cluster_policy_turns_on_no_operand_for_virtual_machines(check, mode):
    sandbox = {"enabled": True, "mode": mode, "defaultWorkload": "vm-passthrough"}
    result = check("kubeadm", policy({"sandboxWorkloads": sandbox}))
    assert result.daemonsets == ["nvidia-sandbox-validator"]


def test_a_cluster_policy_has_no_scrape_timeout_of_the_charts(check):
    values = {"dcgmExporter.serviceMonitor": {"enabled": True, "interval": "5s"}}
    key = "dcgmExporter.serviceMonitor.scrapeTimeout"
    assert key in [it["key"] for it in check("kubeadm", as_values(values)).findings]
    assert check("kubeadm", policy(values)).found == []


def test_a_cluster_policy_upgrades_no_driver_unless_it_says_so(check):
    draining = {"driver.upgradePolicy.drain.enable": True}
    assert "setting-has-no-effect" in rules_of(check("kubeadm", policy(draining)))
    assert "setting-has-no-effect" not in rules_of(check("kubeadm", as_values(draining)))


@pytest.mark.parametrize(("more", "has_exporter"), [({}, False), ({"dcgmExporter": {}}, True)])
def test_a_bare_gpu_cluster_has_defaults_of_its_own(more, has_exporter):
    values = live_values({"spec": {"draDriver": {}, **more}})
    assert (values.on("dcgm.enabled"), values.on("dcgmExporter.enabled")) == (False, has_exporter)
    assert values.get("daemonsets.tolerations") == []
