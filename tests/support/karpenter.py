"""Karpenter's own objects, as its chart installs them."""

from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import merge


def karpenter_deployment(gates):
    labels = {"app.kubernetes.io/name": "karpenter"}
    env = [{"name": "FEATURE_GATES", "value": gates}]
    pod = {"containers": [{"name": "controller", "image": "never-pulled", "env": env}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    item = manifest("apps/v1", "Deployment", "karpenter", "kube-system", spec=spec)
    return merge(item, {"metadata": {"labels": labels}})
