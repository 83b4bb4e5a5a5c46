"""NVIDIA's standalone device plugin chart, for nodes whose image has the driver and toolkit."""

from collections.abc import Sequence

from gpufleet.core import labels
from gpufleet.core.derive import Setting
from gpufleet.core.findings import Problems
from gpufleet.core.objects import manifest
from gpufleet.core.platforms import Layer, Owner
from gpufleet.core.pool import Pool
from gpufleet.core.release import Release
from gpufleet.core.taints import GPU_TAINT, tolerating

VERSION = "0.20.0"
RELEASE_NAME = "nvidia-device-plugin"
REPOSITORY = "https://nvidia.github.io/k8s-device-plugin"
RUNTIME_CLASS = "nvidia"

_DEFAULT_TOLERATIONS = [{"key": "CriticalAddonsOnly", "operator": "Exists"}, GPU_TAINT.toleration]


def plan_device_plugin(pools: Sequence[Pool], namespace: str) -> Release:
    in_pools = {"key": labels.POOL, "operator": "In", "values": sorted(p.name for p in pools)}
    settings = [
        Setting("runtimeClassName", RUNTIME_CLASS, "The nvidia runtime is not the default one."),
        Setting(
            "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
            ".nodeSelectorTerms",
            [{"matchExpressions": [in_pools]}],
            "By default the chart waits for labels from NFD, which is not installed.",
        ),
    ]
    tolerations = tolerating((t for pool in pools for t in pool.taints), _DEFAULT_TOLERATIONS)
    if tolerations != _DEFAULT_TOLERATIONS:
        settings.append(Setting("tolerations", tolerations, "It must tolerate the pools' taints."))
    runtime_class = manifest("node.k8s.io/v1", "RuntimeClass", RUNTIME_CLASS, handler="nvidia")
    return Release(
        RELEASE_NAME,
        pools,
        settings,
        overrides={},
        findings=_problems(pools, namespace).findings,
        before=[runtime_class],
        takes_over={Layer.DEVICE_PLUGIN: Owner.PLUGIN_CHART},
    )


def _problems(pools: Sequence[Pool], namespace: str) -> Problems:
    problems = Problems(RELEASE_NAME)
    if namespace == "default":
        problems.add("namespace", "The chart refuses the default namespace.", "Use another.")
    for pool in pools:
        missing = [layer for layer in (Layer.DRIVER, Layer.TOOLKIT) if pool.needs_operators(layer)]
        if not pool.runs_containers:
            reason = "is for virtual machines, which this plugin does not serve"
        elif missing:
            reason = f"has no {missing[0].noun}, and this plugin installs none"
        elif pool.owners[Layer.DEVICE_PLUGIN] is Owner.IMAGE:
            reason = "already runs the device plugin that its image ships"
        else:
            continue
        problems.add("pools", f"Pool {pool.name!r} {reason}.", "Use GpuOperatorRelease.")
    return problems
