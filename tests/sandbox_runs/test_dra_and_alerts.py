"""DRA under the real scheduler, and the alerts against the real API server."""

from contextlib import contextmanager

import pytest

from gpufleet.cluster.client import Reader
from gpufleet.cluster.served import lacks_kind
from gpufleet.core.kube.labels import as_selector
from gpufleet.core.kube.objects import CLUSTER_POLICIES, CRDS, GPU_CLUSTERS
from sandbox import crds, devices
from sandbox.cluster import running_cluster
from sandbox.processes import reconciling, wait_for
from sandbox.prometheus import RELEASE, install_prometheus, loaded_monitors, loaded_rules
from sandbox.rehearsal import configure, rehearsal, stack_config, start_pod
from support import gpufleet
from support.fleets import project, refused, write, write_account

pytestmark = pytest.mark.sandbox

RULES = "/apis/monitoring.coreos.com/v1/prometheusrules"
FORMER_NAME = "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"
DASHBOARD = "/api/v1/namespaces/gpu-operator/configmaps/gpufleet-dashboard"


def with_operator(stack_name, **settings):
    config = stack_config(stack_name)
    config["gpufleet:operator"] = {**config.get("gpufleet:operator", {}), **settings}
    return config


def scheduling_of(api, pod):
    conditions = api.get(pod)["status"].get("conditions", ())
    return next((it for it in conditions if it["type"] == "PodScheduled"), None)


def test_claims_land_on_their_pool_and_one_too_many_stays_pending():
    with rehearsal("dra", with_operator("dra", alerts=True)) as staged:
        stack, api = staged.stack, staged.cluster.api
        assert "[dra-experimental]" in stack.up()
        (rule,), (gpu_cluster,) = loaded_rules(staged.cluster), api.items(GPU_CLUSTERS)
        assert 'up{job="nvidia-dcgm-exporter-dra"}' in str(rule["spec"])
        monitor = gpu_cluster["spec"]["dcgmExporter"]["serviceMonitor"]
        assert monitor["relabelings"]
        assert monitor["additionalLabels"] == RELEASE
        pools = stack.outputs()["pools"]

        assert staged.place_pod("train", pools["train"])["metadata"]["name"] == "existing-train"
        assert staged.place_pod("serve", pools["serve"])["metadata"]["name"] == "existing-serve"
        second = start_pod(staged.cluster, "second", pools["train"])
        assert (
            wait_for("a node", lambda: api.get(second)["spec"].get("nodeName")) == "existing-train"
        )
        third = start_pod(staged.cluster, "third", pools["train"])
        verdict = wait_for("the scheduler's verdict", lambda: scheduling_of(api, third))
        assert (verdict["status"], verdict["reason"]) == ("False", "Unschedulable")
        assert "cannot allocate all claims" in verdict["message"]
        allocations = [
            it["status"].get("allocation")
            for it in api.items("/apis/resource.k8s.io/v1/resourceclaims")
        ]
        results = [it["devices"]["results"][0] for it in allocations if it]
        assert sorted((it["pool"], it["device"]) for it in results) == [
            ("existing-serve", "gpu-0"),
            ("existing-train", "gpu-0"),
            ("existing-train", "gpu-1"),
        ]
        rows = gpufleet("doctor", env=staged.cluster.env).stdout.splitlines()[3:5]
        in_use_and_free = {row.split()[0]: row.split()[-3:-1] for row in rows}
        assert in_use_and_free == {"serve": ["1", "0"], "train": ["2", "0"]}

        configure(stack, with_operator("dra", allocation="device-plugin"))
        refused(stack, "allocation-changed")
        assert api.items(GPU_CLUSTERS)[0]["metadata"]["uid"] == gpu_cluster["metadata"]["uid"]


def test_the_cuda_check_uses_a_claim():
    with rehearsal("dra") as staged:
        stack, cluster = staged.stack, staged.cluster
        stack.up()
        for name, needs in stack.outputs()["pools"].items():
            staged.make_existing_node(name, needs)
        devices.publish_gpus(cluster.api, "existing-serve", 1)
        configure(stack, with_operator("dra", cuda_check=True, cuda_check_minutes=0.2))
        assert "None of its nodes offers gpu.nvidia.com" in refused(stack, "cuda-check-failed")

        devices.publish_gpus(cluster.api, "existing-train", 1)
        configure(stack, with_operator("dra", cuda_check=True))
        stack.up()
        samples = [it for it in cluster.kubelet.jobs_run if it["containers"][0]["name"] == "cuda"]
        assert {it["nodeName"] for it in samples} == {"existing-serve", "existing-train"}
        assert all(
            it["containers"][0]["resources"] == {"claims": [{"name": "gpu"}]} for it in samples
        )
        assert stack.pending() == []


@contextmanager
def prometheus_rules_unserved_until(cluster, path):
    """A control plane with several API servers leaves a new CRD unserved for five seconds.

    A rival for the CRD's name has that effect here, for exactly as long as a test needs.
    """
    rival = crds.PROMETHEUS_RULE._replace(kind="Rival", plural="rivals", upstream_folder=None)
    cluster.install_crds(rival)
    names = {"shortNames": [crds.PROMETHEUS_RULE.plural]}
    address = f"{CRDS}/{rival.name}"
    cluster.api.patch(address, {"spec": {"names": names}})
    wait_for(
        "the rival to take the name",
        lambda: cluster.api.get(address)["status"]["acceptedNames"].get("shortNames"),
    )
    with reconciling(lambda: cluster.api.get(path) and cluster.api.request("DELETE", address)):
        yield


def test_alerts_need_the_prometheus_operator_which_the_program_may_install():
    release = 'GpuOperatorRelease("gpu", {}, pools=[gpus], context="sandbox", alerts=True)'
    installs = f"""
        import yaml
        ours = Opts(provider=k8s.Provider("ours", kubeconfig="", context="sandbox"))
        definition = yaml.safe_load(open("crd.yaml"))
        crd = k8s.apiextensions.v1.CustomResourceDefinition(
            "prometheus", metadata=definition["metadata"], spec=definition["spec"], opts=ours
        )
        {release.format("Opts(depends_on=[crd])")}
    """
    with project() as stack:
        cluster = stack.rig.cluster
        text = refused(write(stack, release.format(None)), "prometheus-missing", "preview")
        assert "Install the Prometheus Operator first" in text

        (stack.folder / "crd.yaml").write_text(crds.PROMETHEUS_RULE.text())
        with prometheus_rules_unserved_until(cluster, DASHBOARD):
            assert "warning: [prometheus-missing]" in write(stack, installs).pulumi("up", "--yes")
        (rule,) = cluster.api.items(RULES)
        assert len(rule["spec"]["groups"][0]["rules"]) == 10
        assert cluster.api.get(DASHBOARD)["metadata"]["labels"]["grafana_dashboard"] == "1"
        assert stack.pending() == []


def test_the_labels_follow_the_clusters_prometheus_even_in_secret_values():
    release = """
        variable = {"name": "A", "value": pulumi.Output.secret("hunter2")}
        secret = {"dcgmExporter": {"env": [variable]}}
        GpuOperatorRelease("gpu", pools=[gpus], context="sandbox", alerts=True, values=secret, %s)
    """
    with project() as stack:
        cluster = stack.rig.cluster
        install_prometheus(cluster)
        wrong = write(stack, release % 'service_monitor_labels={"release": "old"}')
        text = refused(wrong, "alerts-not-selected")
        assert 'service_monitor_labels to {"release": "kube-prometheus-stack"}' in text

        write(stack, release % 'service_monitor_labels={"team": "ml"}').up()
        (rule,), (policy,) = loaded_rules(cluster), cluster.api.items(CLUSTER_POLICIES)
        monitor = policy["spec"]["dcgmExporter"]["serviceMonitor"]
        assert rule["metadata"]["labels"] == monitor["additionalLabels"] == RELEASE | {"team": "ml"}
        assert "hunter2" not in stack.pulumi("stack", "export")

        # That Prometheus also finds its way to the port on which the operator counts failures.
        (own,) = loaded_monitors(cluster)
        selector = as_selector(own["spec"]["selector"]["matchLabels"])
        services = f"/api/v1/namespaces/{own['metadata']['namespace']}/services"
        (service,) = cluster.api.items(f"{services}?labelSelector={selector}")
        (port,) = service["spec"]["ports"]
        assert own["spec"]["endpoints"][0]["port"] == port["name"]
        assert (service["spec"]["selector"], port["targetPort"]) == ({"app": "gpu-operator"}, 8080)

        # A second Prometheus does not unsettle the choice of the first.
        other = {"matchLabels": {"release": "other"}}
        install_prometheus(cluster, "other", ruleSelector=other, serviceMonitorSelector=other)
        assert stack.pending() == []


def test_a_dashboard_with_the_former_name_is_not_replaced_and_still_gets_its_series():
    release = 'GpuOperatorRelease("gpu", pools=[gpus], context="sandbox", alerts=True)'
    as_released = f"""
        from gpufleet.alerts import dashboard, install
        either = '{{__name__=~"DCGM_FI_DEV_CLOCKS_EVENT_REASONS|.+_CLOCK_THROTTLE_REASONS", '
        text = dashboard.dashboard().replace(either.replace('"', r'\\"'), "{FORMER_NAME}{{")
        install.dashboard = lambda: text
        {release}
    """
    with project() as stack:
        cluster = stack.rig.cluster
        install_prometheus(cluster)
        write(stack, as_released).up()
        before = cluster.api.get(DASHBOARD)
        assert FORMER_NAME in str(before["data"])
        write(stack, release).up()
        assert cluster.api.get(DASHBOARD) == before
        (rule,) = loaded_rules(cluster)
        assert rule["spec"]["groups"][-1]["rules"][0]["record"] == FORMER_NAME


def test_the_labels_reach_a_cluster_policy_that_no_chart_makes():
    with rehearsal("openshift", with_operator("openshift", alerts=True)) as staged:
        staged.stack.up()
        (policy,) = staged.cluster.api.items(CLUSTER_POLICIES)
        assert policy["spec"]["dcgmExporter"]["serviceMonitor"]["additionalLabels"] == RELEASE
        assert loaded_rules(staged.cluster)


def test_an_account_that_may_not_read_crds_still_learns_whether_prometheus_is_there(tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    with running_cluster() as cluster:
        write_account(cluster, "nobody", kubeconfig)
        with Reader(str(kubeconfig)) as reader:
            assert lacks_kind("monitoring.coreos.com/v1", "PrometheusRule", reader)
            cluster.install_crds(crds.PROMETHEUS_RULE)
            assert wait_for(
                "the kind to be listed",
                lambda: not lacks_kind("monitoring.coreos.com/v1", "PrometheusRule", reader),
            )
