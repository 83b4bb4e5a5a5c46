"""What `gpufleet import` would read from a cluster, built without one."""

import base64
import gzip
import json

from gpufleet.core import yaml_text
from gpufleet.core.adoption.running import RunningRelease
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.kube.taints import Taint

DISCOVERED = {
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "nvidia.com/gpu.present": "true",
}


def running(values=None, version="v26.7.0", defaults=None, live=(), chart=None, **metadata):
    """:param live: Pairs of a rendered object and the live one."""
    own = {"name": "gpu-operator", "version": version, **(chart or {})}
    record = {
        "namespace": "gpus",
        "config": values,
        "chart": {"metadata": own, "values": defaults},
        "manifest": yaml_text.dump_all(rendered for rendered, _ in live),
    }
    packed = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode())))
    labels = {"name": "nv", "version": "1", "status": "deployed"}
    metadata |= {"name": "sh.helm.release.v1.nv.v1", "namespace": "gpus", "labels": labels}
    return RunningRelease(Revision({"metadata": metadata, "data": {"release": packed}}), live)


def node(name, labels=(), taints=(), os="Ubuntu 24.04 LTS", kubelet="v1.34.3", has_gpu=True):
    labels = {"kubernetes.io/hostname": name, **(DISCOVERED if has_gpu else {}), **dict(labels)}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [Taint.parse(taint).for_kubernetes() for taint in taints]},
        "status": {"nodeInfo": {"osImage": os, "kubeletVersion": kubelet}},
    }
