"""Programs with an EksClusterAutoscaler, and other people's autoscalers."""

import gpufleet
from gpufleet import testing
from gpufleet.core.kube.objects import manifest
from gpufleet.testing import clouds
from support.ec2_pools import GROUP, build

DISCOVERY = "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,"


def pool(name, **settings):
    return build(GROUP, name, **settings)


def spot_first(**settings):
    pool("other")
    spot = pool("gpu-spot", spot=True, max_size=20, taints=["spot:NoSchedule"])
    steady = pool("gpu", min_size=1, image="bottlerocket")
    return gpufleet.EksClusterAutoscaler("scaler", pools=[spot, steady], **settings)


def group_of(name):
    """The name that the mocks give a pool's Auto Scaling group."""
    _, outputs = clouds.created("aws:eks/nodeGroup:NodeGroup", f"{name}-nodes", {})
    return outputs["resources"][0]["autoscalingGroups"][0]["name"]


def deployment(*flags, namespace="kube-system", replicas=1):
    labels = {"app": "theirs"}
    container = {"name": "main", "image": "never-pulled", "command": ["cluster-autoscaler", *flags]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "Deployment", "theirs", namespace, spec=spec)


class OnVersion(testing.Mocks):
    def __init__(self, version):
        self._version = version

    def call(self, args):
        answer, failures = super().call(args)
        return {**answer, "version": self._version}, failures
