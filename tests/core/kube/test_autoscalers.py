"""Reading a cluster's autoscalers from its Deployments and their status."""

import pytest

from gpufleet.core.kube.autoscalers import Group, autoscalers_in, eks_group_tags, status_paths
from gpufleet.core.kube.objects import manifest

ASG = "eks-burst-nodes-1a2b3c4-0ac8f1d2-77aa-4b1c-9d3e-5f6a7b8c9d0e"
IMAGE = "registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.5"
DISCOVERY = "--node-group-auto-discovery=asg:tag="
TIME = "2026-08-22 08:47:13.5 +0000 UTC"

AS_YAML = f"""
time: {TIME}
autoscalerStatus: Running
nodeGroups:
- name: {ASG}
  health: {{status: Healthy, cloudProviderTarget: 1, minSize: 0, maxSize: 4}}
  scaleUp:
    status: Backoff
    backoffInfo: {{errorCode: no-capacity, errorMessage: There is none.}}
"""
AS_TEXT = f"""Cluster-autoscaler status at {TIME}:
Cluster-wide:
  Health:      Healthy (ready=2 unready=0 registered=2 longUnregistered=0)
  ScaleUp:     NoActivity (ready=2 registered=2)

NodeGroups:
  Name:        {ASG}
  Health:      Healthy (ready=0 unready=0 cloudProviderTarget=1 (minSize=0, maxSize=4))
               LastProbeTime:      {TIME}
  ScaleUp:     Backoff (ready=0 cloudProviderTarget=1)
"""


def deployment(*command, image=IMAGE, replicas=1, ready=1, **container):
    pod = {"containers": [{"image": image, "command": [*command], **container}]}
    spec, status = {"replicas": replicas, "template": {"spec": pod}}, {"readyReplicas": ready}
    return manifest("apps/v1", "Deployment", "scaler", "kube-system", spec=spec, status=status)


def status(text, name="cluster-autoscaler-status", namespace="kube-system"):
    return manifest("v1", "ConfigMap", name, namespace, data={"status": text})


@pytest.mark.parametrize(
    ("text", "reason"), [(AS_YAML, "no-capacity: There is none."), (AS_TEXT, "")]
)
def test_both_forms_of_the_status_give_sizes_and_the_back_off(text, reason):
    (found,) = autoscalers_in([deployment("./cluster-autoscaler")], [status(text)])
    assert found.groups == {ASG: Group(ASG, 0, 4, 1, "Backoff", reason)}
    assert (found.updated, str(found), found.is_running) == (TIME, "kube-system/scaler", True)
    assert found.groups[ASG].eks_node_group == "burst-nodes-1a2b3c4"


@pytest.mark.parametrize("text", ["", "{", "[1]", "nodeGroups: 3", "a: 1\n---\nb: 2"])
def test_an_unreadable_status_leaves_the_groups_that_the_arguments_list(text):
    (found,) = autoscalers_in([deployment(args=["--nodes", f"0:4:{ASG}"])], [status(text)])
    assert found.groups == {ASG: Group(ASG, 0, 4)}


@pytest.mark.parametrize(
    ("tags", "is_found"),
    [
        ("k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod", True),
        ("k8s.io/cluster-autoscaler/enabled=true,k8s.io/cluster-autoscaler/$(CLUSTER)", True),
        ("k8s.io/cluster-autoscaler/enabled=false", False),
        ("k8s.io/cluster-autoscaler/staging", False),
        (f"k8s.io/cluster-autoscaler/prod {DISCOVERY}team=web", False),
    ],
)
def test_discovery_needs_every_tag(tags, is_found):
    line, env = f"exec /scaler {DISCOVERY}{tags}", [{"name": "CLUSTER", "value": "prod"}]
    (found,) = autoscalers_in([deployment("sh", "-c", line, image="mirror.example/ca:1", env=env)])
    assert found.discovers(eks_group_tags("prod")) is is_found


def test_other_autoscalers_are_passed_over():
    image = "registry.k8s.io/cpa/cluster-proportional-autoscaler:v1.9.0"
    assert autoscalers_in([deployment("/cluster-proportional-autoscaler", image=image)]) == []


def test_the_status_is_read_where_the_arguments_put_it():
    own = deployment(args=["--namespace=ml", "--status-config-map-name=state"], replicas=0, ready=0)
    assert status_paths([own]) == [
        "/api/v1/namespaces/ml/configmaps/state",
        "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status",
    ]
    found, clouds = autoscalers_in([own], [status(AS_YAML, "state", "ml"), status(AS_TEXT)])
    assert (found.is_stopped, found.is_running, [*found.groups]) == (True, False, [ASG])
    assert (clouds.name, clouds.is_running, [*clouds.groups]) == (None, None, [ASG])
    assert not found.discovers(eks_group_tags("prod"))
