"""The Kubernetes objects that go with the operator's chart."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.images import Image
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.kube.taints import GPU_TAINT, tolerating
from gpufleet.core.plan.node_agents import HostPath, installer_pod, node_agent
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools.pool import Agent, Pool
from gpufleet.core.rollout.policy import fields_for
from gpufleet.core.values import as_text, is_in, lookup, merge, nested

_SAME_IN_SPEC = """
    imagePullPolicy imagePullSecrets kernelModuleType usePrecompiled env args resources hostNetwork
    manager rdma startupProbe livenessProbe readinessProbe secretEnv certConfig kernelModuleConfig
    licensingConfig.secretName licensingConfig.nlsEnabled upgradePolicy.autoUpgrade
    upgradePolicy.maxParallelUpgrades upgradePolicy.maxUnavailable upgradePolicy.waitForCompletion
    upgradePolicy.drain
"""
# The chart applies these to its default NVIDIADriver alone, so they are carried over to ours.
_SPEC_FIELD_BY_VALUES_KEY = {
    **{f"driver.{name}": name for name in _SAME_IN_SPEC.split()},
    "driver.upgradePolicy.gpuPodDeletion": "upgradePolicy.podDeletion",
    "driver.licensingConfig.configMapName": "licensingConfig.name",
    "driver.repoConfig.configMapName": "repoConfig.name",
    "driver.virtualTopology.config": "virtualTopologyConfig.name",
    "daemonsets.labels": "labels",
    "daemonsets.annotations": "annotations",
    "daemonsets.priorityClassName": "priorityClassName",
}
_SHARED_WITH_VGPU = (
    *("nodeSelector", "tolerations", "labels", "annotations", "priorityClassName"),
    *("imagePullPolicy", "imagePullSecrets", "manager", "repoConfig", "certConfig"),
)
_VGPU_MANAGER_FIELDS = "imagePullPolicy env args resources kernelModuleConfig hostNetwork"


def priority_quota(namespace: str) -> Manifest:
    """Returns the ResourceQuota without which GKE admits no pod of critical priority."""
    scope = {
        "operator": "In",
        "scopeName": "PriorityClass",
        "values": ["system-node-critical", "system-cluster-critical"],
    }
    # Meant as no limit: a GPU node takes about eight pods, and every other node one.
    spec = {"hard": {"pods": "99999"}, "scopeSelector": {"matchExpressions": [scope]}}
    return manifest("v1", "ResourceQuota", "gpufleet-critical-pods", namespace, spec=spec)


def driver_objects(
    pools: Sequence[Pool], values: ChartValues, namespace: str, registry: Registry
) -> list[Manifest]:
    """Returns one object for each pool whose driver is not in its image."""
    per_pool = values.on("driver.enabled") and values.on("driver.nvidiaDriverCRD.enabled")
    objects = []
    for pool in pools:
        if per_pool and pool.needs_operators(Layer.DRIVER):
            objects.append(_nvidia_driver(pool, values))
        elif per_pool and pool.vgpu_manager_image:
            objects.append(_vgpu_manager(pool, pool.vgpu_manager_image, values))
        elif Agent.COS_INSTALLER in pool.agents:
            objects.append(_cos_installer(pool, namespace, registry))
    return objects


def unseen_drivers(values: ChartValues) -> list[Manifest]:
    """Returns a stand-in for the user's NVIDIADrivers, so that the rules assume a driver."""
    if values.has_default_driver and values.line.default_driver_is_fallback:
        return []
    spec = {"default": True, "tolerations": [{"operator": "Exists"}]}
    return [manifest("nvidia.com/v1alpha1", "NVIDIADriver", "yours", spec=spec)]


def driver_name(pool: Pool) -> str:
    return f"gpufleet-{pool.name}"


def _nvidia_driver(pool: Pool, values: ChartValues) -> Manifest:
    spec: dict[str, Any] = {
        "driverType": values.get("driver.nvidiaDriverCRD.driverType"),
        "repository": values.get("driver.repository"),
        "image": values.get("driver.image"),
        "version": _driver_version(pool, values),
        "nodeSelector": pool.node_selector,
        "tolerations": tolerating(pool.tolerated_taints, [GPU_TAINT.toleration]),
    }
    for key in values.given_keys:
        if values.get(key) in (None, ""):
            continue
        for section, field in _SPEC_FIELD_BY_VALUES_KEY.items():
            if is_in(key, section):
                spec = merge(spec, nested(field + key.removeprefix(section), values.get(key)))
    for sidecar in ("gds", "gdrcopy"):
        if values.on(f"{sidecar}.enabled"):
            spec[sidecar] = _section(values, sidecar)
    for path, value in fields_for(pool.driver_upgrade, "podDeletion").items():
        # A limit on unavailable nodes that the values state is kept.
        if path != "maxUnavailable" or not lookup(spec, f"upgradePolicy.{path}"):
            spec = merge(spec, nested(f"upgradePolicy.{path}", value))
    if not values.line.has_upgrade_policy_per_driver:
        spec.pop("upgradePolicy", None)
    if "manager" in spec:
        spec["manager"] = _section(values, "driver.manager")
    return manifest("nvidia.com/v1alpha1", "NVIDIADriver", driver_name(pool), spec=spec)


def _vgpu_manager(pool: Pool, image: Image, values: ChartValues) -> Manifest:
    """Shares the container driver's settings for placing pods and pulling images."""
    like_the_others = _nvidia_driver(pool, values)
    spec = {
        name: value for name, value in like_the_others["spec"].items() if name in _SHARED_WITH_VGPU
    }
    own = lookup(values.given, "vgpuManager")
    own = own if isinstance(own, Mapping) else {}
    spec |= {name: own[name] for name in _VGPU_MANAGER_FIELDS.split() if own.get(name)}
    shared, more = spec.get("imagePullSecrets", []), own.get("imagePullSecrets")
    if isinstance(shared, list) and isinstance(more, list):
        spec["imagePullSecrets"] = shared + [name for name in more if name not in shared]
    if own.get("driverManager"):
        spec["manager"] = _section(values, "vgpuManager.driverManager")
    spec = {"driverType": "vgpu-host-manager", **image._asdict(), **spec}
    return {**like_the_others, "spec": spec}


def _driver_version(pool: Pool, values: ChartValues) -> Any:
    given = lookup(values.given, "driver.version")
    if given and not pool.driver_version:
        return as_text(given)
    version = pool.driver_version or drivers.pinned_version_for(pool.gpus)
    return drivers.image_version(version, is_precompiled=values.on("driver.usePrecompiled"))


def _section(values: ChartValues, section: str) -> Mapping[str, Any]:
    """Returns a section with its defaults. The operator needs every part of an image's name."""
    prefix = f"{section}."
    filled = {k.removeprefix(prefix): values.get(k) for k in values.keys if k.startswith(prefix)}
    filled["version"] = as_text(filled["version"])
    return {name: value for name, value in filled.items() if value is not None}


def _cos_installer(pool: Pool, namespace: str, registry: Registry) -> Manifest:
    """Runs the installer that every COS node has preloaded, on this pool alone."""
    driver_dir = str(pool.platform.host_driver_dir)
    # By the stem of the two variables that tell the installer each path.
    named = {
        "NVIDIA_INSTALL_DIR": HostPath("driver", driver_dir, "/usr/local/nvidia"),
        "VULKAN_ICD_DIR": HostPath("vulkan", f"{driver_dir}/vulkan/icd.d", "/etc/vulkan/icd.d"),
        "COS_TOOLS_DIR": HostPath("tools", "/var/lib/cos-tools", "/build/cos-tools"),
    }
    paths = [*named.values(), HostPath("root", "/", "/root"), HostPath("dev", "/dev", "/dev")]
    env = [{"name": "ROOT_MOUNT_DIR", "value": "/root"}] + [
        {"name": f"{stem}_{side}", "value": value}
        for stem, path in named.items()
        for side, value in (("HOST", path.host), ("CONTAINER", path.container))
    ]
    installer = {
        "image": "cos-nvidia-installer:fixed",
        "imagePullPolicy": "Never",
        # A restarted pod must not reinstall under a driver that is in use.
        "command": ["bash", "-c", "grep -q '^nvidia ' /proc/modules || /cos-gpu-installer install"],
        "env": env,
    }
    pod = installer_pod(installer, paths, registry)
    return node_agent("cos-driver", pool, namespace, registry, pod, app="cos-driver-installer")
