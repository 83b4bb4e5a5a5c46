"""The keys that NVIDIA's GPU Operator chart reads, with their types and defaults, per line."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

from gpufleet.core.kube.taints import CONTROL_PLANE_TOLERATION, GPU_TAINT
from gpufleet.core.values import NFD

LINES = ("25.10", "26.3", "26.7")


class Kind(StrEnum):
    """Each value reads well after "must be"."""

    BOOL = "true or false"
    TEXT = "a string"
    INT = "a whole number"
    SCALAR = "a string or a number"
    DURATION = "a duration such as 30s"
    NAMES = "a list of strings"
    TEXT_MAP = "a mapping of strings"
    ENV = "a list of name and value pairs"
    TOLERATIONS = "a list of tolerations"
    LIST = "a list"
    MAP = "a mapping"
    ANY = "anything"


class Key(NamedTuple):
    kind: Kind
    default: Any = None
    """None where the chart has none, or has one that no check needs."""
    allowed: tuple[str, ...] = ()
    minimum: int | None = None


class _PerLine(NamedTuple):
    """One entry for each of LINES; None where that line lacks the key."""

    v25_10: Any
    v26_3: Any
    v26_7: Any


def _since_26_3(entry: Any) -> _PerLine:
    return _PerLine(None, entry, entry)


def _since_26_7(entry: Any) -> _PerLine:
    return _PerLine(None, None, entry)


def _choice(default: str, *others: str) -> Key:
    return Key(Kind.TEXT, default, (default, *others))


def _count(default: int | None = None, minimum: int = 0) -> Key:
    return Key(Kind.INT, default, minimum=minimum)


def _image(repository: Any, image: Any, *versions: str | None) -> dict[str, Any]:
    tags = [Key(Kind.SCALAR, version) for version in versions or [None]]
    return {
        "repository": repository,
        "image": image,
        "version": _PerLine(*tags) if len(tags) > 1 else tags[0],
        "imagePullPolicy": _choice("IfNotPresent", "Always", "Never"),
        "imagePullSecrets": Kind.NAMES,
    }


def _operand(enabled: Any, repository: Any, image: Any, *versions: str | None) -> dict[str, Any]:
    return {
        "enabled": enabled,
        **_image(repository, image, *versions),
        "env": Kind.ENV,
        "args": Kind.NAMES,
        "resources": _RESOURCES,
        "hostNetwork": _since_26_3(False),
    }


def _without(keys: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: entry for name, entry in keys.items() if name not in names}


def _probe(delay: int | None = None, period: int | None = None, **more: int) -> dict[str, Key]:
    return {
        "initialDelaySeconds": _count(delay),
        "periodSeconds": _count(period, 1),
        "timeoutSeconds": _count(more.get("timeout"), 1),
        "failureThreshold": _count(more.get("failures"), 1),
        "successThreshold": _count(None, 1),
    }


def _service_monitor(enabled: Any, interval: str | None, timeout: str | None) -> dict[str, Any]:
    return {
        "enabled": enabled,
        "interval": Key(Kind.DURATION, interval),
        "scrapeTimeout": _since_26_7(Key(Kind.DURATION, timeout)),
        "honorLabels": False if interval else Kind.BOOL,
        "additionalLabels": Kind.TEXT_MAP,
        "relabelings": Kind.LIST,
    }


def _nfd_daemon(extra: str, **typed: Any) -> dict[str, Any]:
    """NFD's own schema checks types, so only the keys that placement reads are typed here."""
    common = (
        "extraArgs extraEnvs hostNetwork hostUsers dnsPolicy podSecurityContext initContainers "
        "securityContext serviceAccount revisionHistoryLimit rbac resources annotations labels "
        "affinity livenessProbe readinessProbe networkPolicy port"
    )
    return {
        **dict.fromkeys(f"{common} {extra}".split(), Kind.ANY),
        "enable": True,
        "nodeSelector": Kind.TEXT_MAP,
        "tolerations": Kind.TOLERATIONS,
        **typed,
    }


def _control_plane_and(*more: Mapping[str, str]) -> _PerLine:
    master = {**CONTROL_PLANE_TOLERATION, "key": "node-role.kubernetes.io/master"}
    current = Key(Kind.TOLERATIONS, [CONTROL_PLANE_TOLERATION, *more])
    return _PerLine(Key(Kind.TOLERATIONS, [master, *current.default]), current, current)


_NVIDIA = "nvcr.io/nvidia"
_K8S = f"{_NVIDIA}/k8s"
_NATIVE = f"{_NVIDIA}/cloud-native"
_CRITICAL = "system-node-critical"
_RESOURCES = {"limits": Kind.MAP, "requests": Kind.MAP}
_PLUGIN = _operand(True, _NVIDIA, "k8s-device-plugin", "v0.18.1", "v0.19.3", "v0.20.0")
_DRIVER_MANAGER = {
    **_image(_NATIVE, "k8s-driver-manager", "v0.9.1", "v0.11.0", "v0.12.0"),
    "env": Kind.ENV,
}
_VALIDATIONS = ("plugin", "cuda", "driver", "toolkit", "vfioPCI", "vgpuManager", "vgpuDevices")

# A mapping is a section. A plain value is a key with that default; a Kind is one with none.
_CHART: Mapping[str, Any] = {
    "nameOverride": Kind.TEXT,
    "fullnameOverride": Kind.TEXT,
    "global": Kind.MAP,
    "extraObjects": _since_26_3(Kind.LIST),
    "platform": {"openshift": False},
    "nfd": {"enabled": True, "nodefeaturerules": False},
    "psa": {"enabled": False},
    "cdi": {"enabled": True, "nriPluginEnabled": _since_26_3(False)},
    "clusterPolicy": _since_26_7({"deployCR": True}),
    "gpuCluster": _since_26_7({"deployCR": False}),
    "sandboxWorkloads": {
        "enabled": False,
        "defaultWorkload": _choice("container", "vm-passthrough", "vm-vgpu"),
        "mode": _since_26_3(_choice("kubevirt", "kata")),
    },
    "hostPaths": {
        "rootFS": "/",
        "driverInstallDir": "/run/nvidia/driver",
        "kubeletRootDir": _since_26_7(Kind.TEXT),
    },
    "daemonsets": {
        "labels": Kind.TEXT_MAP,
        "annotations": Kind.TEXT_MAP,
        "priorityClassName": _CRITICAL,
        "tolerations": Key(Kind.TOLERATIONS, [GPU_TAINT.toleration]),
        "updateStrategy": _choice("RollingUpdate", "OnDelete"),
        "rollingUpdate": {"maxUnavailable": Key(Kind.SCALAR, "1")},
    },
    "validator": {
        **_without(_operand(None, _NVIDIA, "gpu-operator"), "enabled"),
        **{name: {"env": Kind.ENV} for name in _VALIDATIONS},
    },
    "operator": {
        **_image(_NVIDIA, "gpu-operator"),
        "env": _since_26_7(Kind.LIST),
        "priorityClassName": _CRITICAL,
        "runtimeClass": "nvidia",
        "nodeSelector": Kind.TEXT_MAP,
        "use_ocp_driver_toolkit": False,
        "cleanupCRD": False,
        "upgradeCRD": True,
        "tolerations": _control_plane_and(),
        "labels": Kind.TEXT_MAP,
        "annotations": Kind.TEXT_MAP,
        "affinity": Kind.MAP,
        "resources": _RESOURCES,
        "logging": {"timeEncoding": "epoch", "level": Key(Kind.SCALAR, "info"), "develMode": False},
        "metrics": _since_26_7({"serviceMonitor": _service_monitor(Kind.BOOL, None, None)}),
        "initContainer": _PerLine(_image(_NVIDIA, "cuda", "13.0.1-base-ubi9"), None, None),
    },
    "mig": {"strategy": _choice("single", "mixed", "none")},
    "driver": {
        **_operand(True, _NVIDIA, "driver", "580.105.08", "580.126.20", "595.91.07"),
        "nvidiaDriverCRD": {
            "enabled": False,
            "deployDefaultCR": True,
            "driverType": _choice("gpu", "vgpu", "vgpu-host-manager"),
            "nodeSelector": Kind.TEXT_MAP,
        },
        "kernelModuleType": _choice("auto", "open", "proprietary"),
        "usePrecompiled": False,
        "startupProbe": _probe(60, 10, timeout=60, failures=120),
        "livenessProbe": _probe(),
        "readinessProbe": _probe(),
        "rdma": {"enabled": False, "useHostMofed": False},
        "upgradePolicy": {
            "autoUpgrade": True,
            "maxParallelUpgrades": _count(1),
            "maxUnavailable": Key(Kind.SCALAR, "25%"),
            "waitForCompletion": {"timeoutSeconds": _count(0), "podSelector": ""},
            "gpuPodDeletion": {
                "force": False,
                "timeoutSeconds": _count(300),
                "deleteEmptyDir": False,
            },
            "drain": {
                "enable": False,
                "force": False,
                "podSelector": "",
                "timeoutSeconds": _count(300),
                "deleteEmptyDir": False,
            },
        },
        "manager": _DRIVER_MANAGER,
        "repoConfig": {"configMapName": ""},
        "certConfig": {"name": ""},
        "licensingConfig": {"secretName": "", "configMapName": Kind.TEXT, "nlsEnabled": True},
        "virtualTopology": {"config": ""},
        "kernelModuleConfig": {"name": ""},
        "secretEnv": "",
    },
    "toolkit": {
        **_without(
            _operand(True, _K8S, "container-toolkit", "v1.18.1", "v1.19.1", "v1.20.0"), "args"
        ),
        "installDir": "/usr/local/nvidia",
    },
    "devicePlugin": {
        **_PLUGIN,
        "config": {"create": False, "name": "", "default": "", "data": Kind.TEXT_MAP},
        "mps": {"root": "/run/nvidia/mps"},
    },
    "gfd": _PLUGIN,
    "dcgm": _operand(
        False, _NATIVE, "dcgm", "4.4.2-1-ubuntu22.04", "4.5.2-1-ubuntu22.04", "4.6.0-1-ubuntu24.04"
    ),
    "dcgmExporter": {
        **_operand(
            True,
            _K8S,
            "dcgm-exporter",
            "4.4.2-4.7.0-distroless",
            "4.5.3-4.8.2-distroless",
            "4.6.0-4.8.3-distroless",
        ),
        "hostNetwork": _since_26_3(False),
        "hostPID": False,
        "annotations": _since_26_3(Kind.TEXT_MAP),
        "enablePodLabels": _since_26_3(False),
        "enablePodUID": _since_26_3(False),
        "podLabelAllowlistRegex": _since_26_3(Kind.NAMES),
        "hpcJobMapping": {"enabled": Kind.BOOL, "directory": Kind.TEXT},
        "config": {"create": Kind.BOOL, "name": Kind.TEXT, "data": Kind.TEXT},
        "service": {"internalTrafficPolicy": "Cluster", "type": Kind.TEXT},
        "serviceMonitor": _service_monitor(_PerLine(False, False, True), "15s", "10s"),
    },
    "migManager": {
        **_operand(True, _NATIVE, "k8s-mig-manager", "v0.13.1", "v0.14.2", "v0.15.0"),
        "config": {
            "default": _choice("all-disabled", ""),
            "create": False,
            "name": "",
            "data": Kind.TEXT_MAP,
        },
        "gpuClientsConfig": {"name": ""},
    },
    "nodeStatusExporter": _operand(False, _NVIDIA, "gpu-operator"),
    "gds": _without(
        _operand(False, _NATIVE, "nvidia-fs", "2.26.6", "2.27.3", "2.29.4"),
        "resources",
        "hostNetwork",
    ),
    "gdrcopy": _without(
        _operand(False, _NATIVE, "gdrdrv", "v2.5.1", "v2.5.2", "v2.6"), "resources", "hostNetwork"
    ),
    "vgpuManager": {
        **_operand(False, "", "vgpu-manager", ""),
        "driverManager": _DRIVER_MANAGER,
        "kernelModuleConfig": _since_26_3({"name": ""}),
    },
    "vgpuDeviceManager": {
        **_operand(True, _NATIVE, "vgpu-device-manager", "v0.4.1", "v0.4.2", "v0.5.0"),
        "config": {"name": "", "default": "default"},
    },
    "vfioManager": {
        **_operand(
            True,
            _PerLine(_NVIDIA, _NATIVE, _NATIVE),
            _PerLine("cuda", "k8s-driver-manager", "k8s-driver-manager"),
            "13.0.1-base-ubi9",
            "v0.11.0",
            "v0.12.0",
        ),
        "driverManager": _DRIVER_MANAGER,
    },
    "kataManager": {
        **_operand(
            False,
            _PerLine(_NATIVE, Kind.TEXT, Kind.TEXT),
            _PerLine("k8s-kata-manager", Kind.TEXT, Kind.TEXT),
            "v0.2.3",
            None,
            None,
        ),
        "config": Kind.MAP,
    },
    "sandboxDevicePlugin": _operand(
        True, _NVIDIA, "kubevirt-gpu-device-plugin", "v1.4.0", "v1.5.0", "v1.6.0"
    ),
    "kataSandboxDevicePlugin": _since_26_3(
        _operand(True, _NATIVE, "nvidia-sandbox-device-plugin", None, "v0.0.3", "v0.0.5")
    ),
    "ccManager": {
        **_operand(
            _PerLine(False, True, True), _NATIVE, "k8s-cc-manager", "v0.1.1", "v0.4.0", "v0.4.3"
        ),
        # The chart quotes it, so an unquoted `on` reaches the CRD as "true" and is rejected.
        "defaultMode": _PerLine(
            _choice("off", "on", "devtools"),
            _choice("on", "off", "devtools"),
            _choice("on", "off", "devtools"),
        ),
    },
    "draDriver": _since_26_7(
        {
            **_image(_NVIDIA, "dra-driver-nvidia-gpu", "v0.5.0"),
            "featureGates": Kind.MAP,
            "gpus": {"kubeletPlugin": Kind.MAP},
            "computeDomains": {"enabled": True, "controller": Kind.MAP, "kubeletPlugin": Kind.MAP},
        }
    ),
    NFD: {
        "image": {"repository": Kind.TEXT, "tag": Kind.TEXT, "pullPolicy": Kind.TEXT},
        "imagePullSecrets": Kind.LIST,
        "nameOverride": Kind.TEXT,
        "fullnameOverride": Kind.TEXT,
        "namespaceOverride": Kind.TEXT,
        "featureGates": Kind.MAP,
        "checksumValuesOnly": _since_26_7(Kind.BOOL),
        "priorityClassName": _CRITICAL,
        "postDeleteCleanup": True,
        "global": Kind.MAP,
        "prometheus": {"enable": False, "scrapeInterval": "10s", "labels": Kind.MAP},
        "topologyUpdater": Kind.MAP,
        "master": _nfd_daemon(
            "config instance resyncPeriod denyLabelNs extraLabelNs enableTaints nfdApiParallelism "
            "deploymentAnnotations replicaCount podDisruptionBudget startupProbe"
        ),
        "worker": _nfd_daemon(
            "config ownerRefs daemonsetAnnotations mountUsrSrc priorityClassName updateStrategy",
            tolerations=_control_plane_and(GPU_TAINT.toleration),
        ),
        "gc": _nfd_daemon("replicaCount interval deploymentAnnotations podDisruptionBudget"),
    },
}


def _flatten(entry: Any, path: str, line: int) -> Iterator[tuple[str, Key]]:
    if isinstance(entry, _PerLine):
        entry = entry[line]
    if isinstance(entry, Mapping):
        for name, below in entry.items():
            yield from _flatten(below, f"{path}.{name}" if path else name, line)
    elif isinstance(entry, Key):
        yield path, entry
    elif isinstance(entry, Kind):
        yield path, Key(entry)
    elif entry is not None:
        yield path, Key(Kind.BOOL if isinstance(entry, bool) else Kind.TEXT, entry)


@cache
def keys_of(line: str) -> Mapping[str, Key]:
    """Every key that the line's chart reads, by dotted path."""
    return dict(_flatten(_CHART, "", LINES.index(line)))
