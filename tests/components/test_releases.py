"""GpuOperatorRelease and DevicePluginRelease, and how they find their cluster."""

import json
import sys

import pulumi
import pulumi_kubernetes as k8s
import pytest

import gpufleet
from gpufleet import DevicePluginRelease, EksGpuNodePool, GpuOperatorRelease, Pool, testing
from support import assert_refused, refusal, summary

BARE = [Pool("a", "kubeadm", gpu="L4")]
TALOS = [Pool("t", "talos", os="talos v1.12.6", taints=["gpu=yes:NoSchedule"])]
TALOS_VMS = [Pool("v", "talos", workload="vm-passthrough")]
PROVIDER = "pulumi:providers:kubernetes"


def eks(name, cluster="prod", **settings):
    return EksGpuNodePool(name, cluster_name=cluster, instance_types=["g6.xlarge"], **settings)


def operator(**settings):
    return lambda: GpuOperatorRelease("gpu", **{"pools": BARE, "context": "prod", **settings})


def test_the_release_is_pinned_and_does_not_wait_for_the_pools():
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=[eks("a"), eks("b", spot=True)]))
    release = result.one("kubernetes:helm.sh/v3:Release")
    assert (release.inputs["chart"], release.inputs["version"]) == ("gpu-operator", "v26.7.0")
    assert release.inputs["repositoryOpts"] == {"repo": "https://helm.ngc.nvidia.com/nvidia"}
    assert (release.inputs["timeout"], release.depends_on) == (900, ("gpu-namespace",))
    assert release.inputs["values"] == result.values
    labels = result.one("Namespace").inputs["metadata"]["labels"]
    assert labels == {"pod-security.kubernetes.io/enforce": "privileged"}


def test_every_object_goes_to_the_pools_cluster():
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=[eks("a")]))
    kubeconfig = json.loads(result.one(PROVIDER).inputs["kubeconfig"])
    assert kubeconfig["clusters"][0]["cluster"]["server"] == "https://prod.cluster.invalid"
    assert {r.provider for r in result.resources if r.type.startswith("kubernetes:")} == {
        "gpu-cluster"
    }


@pytest.mark.parametrize("how", ["provider", "list", "mapping", "parent"])
def test_the_callers_provider_is_used_when_there_is_one(how):
    def program():
        mine = k8s.Provider("mine", context="prod")
        parent = pulumi.ComponentResource(
            "a:b:C", "app", opts=pulumi.ResourceOptions(providers=[mine])
        )
        options = {
            "provider": {"provider": mine},
            "list": {"providers": [mine]},
            "mapping": {"providers": {"kubernetes": mine}},
            "parent": {"parent": parent},
        }
        GpuOperatorRelease("gpu", pools=BARE, opts=pulumi.ResourceOptions(**options[how]))

    result = testing.run(program)
    assert result.one(PROVIDER).name == "mine"
    assert {r.provider for r in result.resources if r.type.startswith("kubernetes:")} == {"mine"}


def test_the_current_context_is_never_assumed(tmp_path):
    assert_refused(operator(context=None), "kubeconfig", "never uses")
    usual = tmp_path / "config"
    usual.write_text("contexts: [{name: prod}, {name: staging}]\ncurrent-context: staging\n")
    assert_refused(operator(context=None, kubeconfig=str(usual)), "context", "prod, staging")
    assert_refused(
        lambda: operator(context=None, kubeconfig=pulumi.Output.secret(""))(), "kubeconfig", "empty"
    )


@pytest.mark.parametrize("nothing", [None, ""])
def test_a_context_that_turns_out_empty_is_refused(nothing):
    assert_refused(
        lambda: operator(context=pulumi.Output.from_input(nothing))(), "context", "empty"
    )


def test_a_bare_pools_refusal_is_printed_without_a_traceback():
    with pytest.raises(pulumi.RunError):
        Pool("a", "kubeadm", gpu="L44")


def test_a_finding_does_not_quote_secret_values():
    (finding,) = refusal(
        operator(values={"driver": {"env": "TOKEN=my hunter2"}}, secret_values=True)
    )
    assert finding.key == "driver.env"
    assert "hunter2" not in repr(finding)


def test_a_kubeconfigs_contents_become_a_secret():
    result = testing.run(operator(kubeconfig="users:\n- user: {token: hunter2}\n"))
    assert result.one(PROVIDER).inputs["kubeconfig"] == testing.SECRET


@pytest.mark.parametrize(
    "pools",
    [
        lambda: [eks("a"), eks("b", "staging")],
        lambda: [eks("a"), eks("b", pulumi.Output.from_input("staging"))],
        lambda: [eks("a"), Pool("b", "talos")],
    ],
)
def test_pools_on_different_clusters_are_refused(pools):
    assert_refused(
        lambda: GpuOperatorRelease("gpu", pools=pools()),
        "pools",
        "different clusters",
        "'a'",
        "'b'",
    )


@pytest.mark.parametrize(
    ("source", "chart", "repository"),
    [
        (
            "https://mirror.example/charts",
            "gpu-operator",
            {"repo": "https://mirror.example/charts"},
        ),
        (
            "https://mirror.example/gpu-operator.tgz",
            "https://mirror.example/gpu-operator.tgz",
            None,
        ),
        ("oci://mirror.example/gpu-operator", "oci://mirror.example/gpu-operator", None),
        ("./charts/gpu-operator", "./charts/gpu-operator", None),
    ],
)
def test_the_charts_source_can_be_replaced(source, chart, repository):
    inputs = testing.run(operator(chart=source)).one("Release").inputs
    assert (inputs["chart"], inputs.get("repositoryOpts")) == (chart, repository)


def test_a_login_goes_to_a_registry_too_but_not_to_a_path():
    login = {"username": "me", "password": "hunter2"}
    result = testing.run(operator(chart="oci://mirror.example/gpu-operator", chart_login=login))
    assert result.one("Release").inputs["repositoryOpts"] == dict.fromkeys(login, testing.SECRET)
    (finding,) = refusal(operator(chart="./gpu-operator", chart_login=login))
    assert finding.key == "chart_login"


def test_the_namespace_is_always_retained():
    opts = pulumi.ResourceOptions(retain_on_delete=False)
    assert testing.run(operator(opts=opts)).one("Namespace").retain_on_delete


def test_an_existing_namespace_is_labelled_but_not_owned():
    result = testing.run(operator(namespace="shared", existing_namespace=True))
    assert result.of_type("Namespace") == []
    assert result.one("NamespacePatch").inputs["metadata"]["name"] == "shared"
    assert result.one("Release").inputs["namespace"] == "shared"


def test_options_become_values():
    settings = {"service_monitor_labels": {"release": "prom"}, "service_monitor_interval": "1m"}
    values = testing.run(operator(existing_nfd=True, **settings)).values
    assert values["nfd"] == {"enabled": False}
    assert "node-feature-discovery" not in values
    assert values["dcgmExporter"]["serviceMonitor"] == {
        "additionalLabels": {"release": "prom"},
        "interval": "1m",
    }


def test_overrides_are_merged_then_checked_and_all_findings_come_together():
    values = {"driver": {"enabled": False}, "mig": {"strategy": "all"}, "dcgm": {"enable": True}}
    assert summary(refusal(operator(values=values))) == [
        ("invalid-value", "error", "mig.strategy"),
        ("no-owner", "error", "driver.enabled"),
        ("unknown-key", "warning", "dcgm.enable"),
    ]


def test_a_waived_rule_lets_the_release_through_and_warnings_do_not_stop_it():
    result = testing.run(
        operator(values={"driver": {"enabled": False}, "typo": 1}, waive=["no-owner"])
    )
    assert result.one("Release").inputs["values"]["driver"]["enabled"] is False
    assert [finding.rule for finding in result.findings] == ["unknown-key"]


def test_a_secret_in_the_values_stays_secret_everywhere():
    def program():
        operator(
            values={
                "driver": {"env": [{"name": "TOKEN", "value": pulumi.Output.secret("hunter2")}]}
            }
        )()

    result = testing.run(program)
    assert result.one("NVIDIADriver").inputs["spec"]["env"] == [
        {"name": "TOKEN", "value": testing.SECRET}
    ]
    assert "hunter2" not in repr(result) + repr(result.values)


def test_secret_values_hides_them_all():
    values = {"driver": {"env": [{"name": "TOKEN", "value": "hunter2"}]}}
    result = testing.run(operator(values=values, secret_values=True))
    assert result.one("Release").inputs["values"] == testing.SECRET
    assert "hunter2" not in repr(result) + repr(result.values)


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"pools": []}, "pools", "at least one"),
        ({"pools": ["a"]}, "pools", "not a pool"),
        ({"pools": BARE * 2}, "pools", "More than one pool is named 'a'"),
        ({"pools": TALOS}, "pools", "DevicePluginRelease"),
        ({"namespace": "GPU Operator"}, "namespace", "not a valid name"),
        ({"service_monitor_interval": "often"}, "dcgmExporter.serviceMonitor.interval", "duration"),
        ({"service_monitor_labels": {"bad key": "a"}}, "service_monitor_labels", "not a label key"),
        ({"value": {}}, "value", "Did you mean 'values'"),
    ],
)
def test_bad_settings_are_refused(settings, key, phrase):
    assert_refused(operator(**settings), key, phrase)


def plugin(**settings):
    return lambda: DevicePluginRelease("plugin", **{"pools": TALOS, "context": "prod", **settings})


def test_the_plugin_selects_its_pools_without_nfd():
    result = testing.run(plugin())
    release = result.one("Release")
    values = release.inputs["values"]
    required = values["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    expression = {"key": "gpufleet.io/pool", "operator": "In", "values": ["t"]}
    assert required == {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    assert {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"} in values["tolerations"]
    assert values["runtimeClassName"] == result.one("RuntimeClass").inputs["handler"] == "nvidia"
    assert result.one("RuntimeClass").name in release.depends_on


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"namespace": "default"}, "namespace", "refuses"),
        ({"pools": BARE}, "pools", "has no driver"),
        ({"pools": TALOS_VMS}, "pools", "virtual machines"),
        ({"pools": [Pool("b", "eks-bottlerocket")]}, "pools", "already runs"),
    ],
)
def test_the_plugin_refuses_what_it_cannot_serve(settings, key, phrase):
    assert_refused(plugin(**settings), key, phrase)


@pytest.mark.parametrize("order", [1, -1])
def test_the_plugin_is_refused_beside_the_operator(order):
    both = [plugin(), operator(pools=TALOS_VMS)][::order]
    assert_refused(lambda: [make() for make in both], "pools", "RuntimeClass")


def test_one_program_can_serve_two_clusters():
    result = testing.run(lambda: [plugin()(), operator(pools=TALOS_VMS, context="other")()])
    assert len(result.of_type("Release")) == 2


def test_two_operators_on_one_cloud_cluster_are_refused():
    assert_refused(
        lambda: [GpuOperatorRelease(n, pools=[eks(n)]) for n in "ab"], "pools", "already manages"
    )


def test_a_missing_sdk_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pulumi_aws", None)
    monkeypatch.delitem(sys.modules, "gpufleet.eks")
    with pytest.raises(pulumi.RunError, match=r"gpufleet\[aws\]"):
        _ = gpufleet.EksGpuNodePool


def test_the_limit_on_pools_is_stated_in_its_refusal():
    def program(count):
        pools = [Pool(f"p{number}", "eks-al2023") for number in range(count)]
        return lambda: GpuOperatorRelease("gpu", pools=pools, context="prod")

    assert len(testing.run(program(250)).pools) == 250
    assert_refused(program(251), "pools", "251 pools, and one cluster takes 250")
