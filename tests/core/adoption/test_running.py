"""What people did to a release after Helm, and who else manages it."""

from dataclasses import replace

import pytest

from gpufleet.core.adoption.managers import Operator, other_managers, other_tools
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import merge
from support.running_operators import running

LABELS = {"helm.sh/chart": "gpu-operator-v26.7.0"}
SPEC = {
    "driver": {"useNvidiaDriverCRD": False, "env": None, "pruned": 1},
    "daemonsets": {"labels": LABELS, "tolerations": [{"key": "a", "value": ""}]},
    "devicePlugin": {"config": {"name": "c"}},
}
SCHEMA = {
    "properties": {
        "driver": {
            "properties": {"useNvidiaDriverCRD": {}, "kernelModuleType": {"default": "auto"}}
        },
        "daemonsets": {},
        "devicePlugin": {},
    }
}
SERVED = {
    **SPEC,
    "driver": {"useNvidiaDriverCRD": False, "kernelModuleType": "auto"},
    "daemonsets": {"labels": LABELS, "tolerations": [{"key": "a"}]},
}
GIVEN = {"devicePlugin": {"config": {"name": "c"}}}


def policy(spec):
    return manifest("nvidia.com/v1", "ClusterPolicy", "cluster-policy", spec=spec)


@pytest.mark.parametrize(
    ("edit", "values"),
    [
        ({}, GIVEN),
        (
            {"driver": {"kernelModuleType": "open"}},
            {**GIVEN, "driver": {"kernelModuleType": "open"}},
        ),
        (
            {"driver": {"useNvidiaDriverCRD": True}},
            {**GIVEN, "driver": {"nvidiaDriverCRD": {"enabled": True}}},
        ),
        (
            {"daemonsets": {"labels": {"a.b/c": "d"}}},
            {**GIVEN, "daemonsets": {"labels": {"a.b/c": "d"}}},
        ),
        ({"devicePlugin": {"config": None}}, {"devicePlugin": {"config": {}}}),
        ({"operator": {"defaultRuntime": "crio"}}, GIVEN),
    ],
)
def test_an_edit_of_the_cluster_policy_becomes_a_value_and_a_default_does_not(edit, values):
    release = running(GIVEN, live=[(policy(SPEC), policy(merge(SERVED, edit)))])
    release = replace(release, policy_schema=SCHEMA)
    assert (release.values, list(release.unkept())) == (values, [])


def deployment(**container):
    pod = {"hostNetwork": False, "containers": [{"name": "main", **container}]}
    return manifest("apps/v1", "Deployment", "gpu-operator", spec={"template": {"spec": pod}})


@pytest.mark.parametrize(
    ("rendered", "live", "is_undone"),
    [
        (
            {"resources": {"limits": {"cpu": 0.5}}},
            {"resources": {"limits": {"cpu": "500m"}}},
            False,
        ),
        ({"resources": {"limits": {"cpu": 0.5}}}, {"resources": {"limits": {"cpu": "1"}}}, True),
        ({"resources": {"limits": {"cpu": 0.5}}}, {"resources": {}}, True),
        ({"env": [{"name": "A", "value": ""}]}, {"env": [{"name": "B"}, {"name": "A"}]}, False),
        ({"env": [{"name": "A", "value": "1"}]}, {"env": [{"name": "A", "value": "2"}]}, True),
        ({"args": ["-a"]}, {"args": ["-a", "-b"]}, True),
        ({"stdin": False}, {}, False),
        ({"stdin": False}, {"stdin": True}, True),
    ],
)
def test_an_edit_of_a_deployment_counts_if_helm_would_undo_it(rendered, live, is_undone):
    release = running(live=[(deployment(**rendered), deployment(**live))])
    assert bool(list(release.unkept())) is is_undone


SECRET = manifest("v1", "Secret", "login", stringData={"key": "old"})
ROLE = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "r", rules=[{"verbs": ["get"]}])
QUOTA = manifest("v1", "ResourceQuota", "q", spec={"hard": {"pods": 100}})
RULE = manifest("nfd.k8s-sigs.io/v1alpha1", "NodeFeatureRule", "r", spec={"rules": [1]})


@pytest.mark.parametrize(
    ("rendered", "live", "fields"),
    [
        (SECRET, {"data": {"key": "b2xk"}}, []),
        (SECRET, {"data": {"key": "bmV3"}}, ["data.key"]),
        (ROLE, {"rules": [*ROLE["rules"], {"verbs": ["list"]}]}, ["rules"]),
        (QUOTA, {"spec": {"hard": {"pods": "100"}}}, []),
        (QUOTA, None, [""]),
        (RULE, {"spec": {"rules": [2]}}, []),
    ],
)
def test_every_other_object_of_the_release_is_compared_too(rendered, live, fields):
    messages = [it.message for it in running(live=[(rendered, live)]).unkept()]
    changes = [f"edited by hand in {it}," if it else "deleted by hand," for it in fields]
    assert all(change in message for change, message in zip(changes, messages, strict=True))


def test_the_default_nvidiadriver_says_which_driver_runs():
    given = {"driver": {"version": "580.126.20"}}
    driver = manifest("nvidia.com/v1alpha1", "NVIDIADriver", "default", spec=given["driver"])
    edited = merge(driver, {"spec": {"kernelModuleType": "open"}})
    ignored = policy({"driver": {"version": "570.172.08"}})
    release = running(given, live=[(driver, edited), (policy({"driver": {}}), ignored)])
    assert release.values == {"driver": {"version": "580.126.20", "kernelModuleType": "open"}}


def test_edited_metrics_become_a_value():
    made, edited = (manifest("v1", "ConfigMap", "m", data={"dcgm-metrics.csv": it}) for it in "ab")
    release = running(
        {"dcgmExporter": {"config": {"name": "m", "data": "a"}}}, live=[(made, edited)]
    )
    assert release.values["dcgmExporter"]["config"]["data"] == "b"
    assert list(release.unkept()) == []


def test_a_damaged_record_is_named_without_its_contents():
    secret = {**running().revision.secret, "data": {"release": "bm90IGd6aXA="}}
    with pytest.raises(ServiceError, match=r"sh\.helm\.release\.v1\.nv\.v1 is damaged"):
        _ = Revision(secret).values


def claim(name="nv", namespace="gpus", annotations=(), **fields):
    return {
        "metadata": {"name": name, "namespace": namespace, "annotations": dict(annotations)},
        **fields,
    }


FLUX = {"helm.toolkit.fluxcd.io/name": "x", "helm.toolkit.fluxcd.io/namespace": "flux-system"}
ARGO = {"argocd.argoproj.io/instance": "x"}
K3S = "The Helm controller of k3s and RKE2"
HERE = {"destination": {"server": "https://kubernetes.default.svc"}}
FROM_CHART = {"source": {"chart": "gpu-operator"}}


@pytest.mark.parametrize(
    ("marks", "claims", "severity", "step"),
    [
        ({}, {}, None, ""),
        (FLUX, {"Flux": [claim("x", "flux-system")]}, "error", "spec.suspend"),
        (FLUX, {"Flux": [claim("x", "flux-system", spec={"suspend": True})]}, "warning", "Delete"),
        (FLUX, {"Flux": [claim("other")]}, "warning", "If none does: kubectl label"),
        (FLUX, {}, "error", "kubectl label clusterpolicies.nvidia.com cluster-policy helm.toolkit"),
        ({}, {"Flux": [claim()]}, "error", "spec.suspend"),
        (ARGO, {"Argo CD": [claim("x")]}, "error", "--cascade=false"),
        (ARGO, {"Argo CD": []}, "warning", "If none does: kubectl label"),
        ({}, {"Argo CD": [claim(spec=HERE | FROM_CHART)]}, "error", "--take-ownership"),
        ({}, {"Argo CD": [claim(spec={"destination": {"name": "b"}} | FROM_CHART)]}, None, ""),
        ({"objectset.rio.cattle.io/hash": "1"}, {}, "error", "keepResources"),
        (
            {},
            {K3S: [claim("nv", "kube-system", spec={"targetNamespace": "gpus"})]},
            "error",
            "unman",
        ),
        ({}, {K3S: [claim(annotations={"helmcharts.helm.cattle.io/unmanaged": ""})]}, None, ""),
    ],
)
def test_a_controller_stops_the_takeover_until_it_has_let_go(marks, claims, severity, step):
    objects = [merge(policy({}), {"metadata": {"labels": marks}})]
    found = list(other_managers(Operator(objects, "nv", "gpus", running(), claims)))
    assert [(it.severity, step in it.fix) for it in found] == [(severity, True)] * bool(severity)


@pytest.mark.parametrize(
    ("release", "severity", "phrase"),
    [
        (running(chart={"annotations": {"fleet.cattle.io/bundle-id": "gpus"}}), "error", "Fleet"),
        (
            running(managedFields=[{"manager": "terraform-provider-helm_v3"}]),
            "error",
            "Terraform",
        ),
    ],
)
def test_helms_record_can_show_a_manager_too(release, severity, phrase):
    operator = Operator([], "nv", "gpus", release)
    (found,) = [*other_managers(operator), *other_tools(operator)]
    assert (found.severity, phrase in found.message) == (severity, True)
