"""What the chart's templates and Kubernetes know of its keys, beyond its values file and CRD."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.chart.keys import Kind
from gpufleet.core.values import NFD

_NFD_DAEMONS = ("master", "worker", "gc")

WHOLE_VALUES = (
    *(f"operator.{name}" for name in ("nodeSelector", "annotations", "affinity", "resources.*")),
    *(f"{NFD}.{name}.*" for name in _NFD_DAEMONS),
    *(f"{NFD}.{name}" for name in ("featureGates", "global", "topologyUpdater")),
    "draDriver.*.kubeletPlugin",
    "draDriver.*.controller",
    "kataManager.config",
)
"""Mappings that a template copies as a whole, so that any key may be under them."""

TEMPLATE_KEYS: Mapping[str, Kind] = {
    "nameOverride": Kind.TEXT,
    "fullnameOverride": Kind.TEXT,
    "global": Kind.MAP,
    "operator.version": Kind.SCALAR,
    "operator.nodeSelector": Kind.TEXT_MAP,
    "operator.initContainer.imagePullSecrets": Kind.NAMES,
    "dcgmExporter.config.create": Kind.BOOL,
    "dcgmExporter.config.data": Kind.TEXT,
    f"{NFD}.global": Kind.MAP,
    f"{NFD}.image.tag": Kind.TEXT,
}
"""Keys that a template reads although the values file leaves them out."""

AMENDMENTS: Mapping[str, Mapping[str, Any]] = {
    "*.imagePullPolicy": {
        "allowed": ["IfNotPresent", "Always", "Never"],
        "default": "IfNotPresent",
    },
    "*Probe.initialDelaySeconds": {"minimum": 0},
    "*.version": {"kind": Kind.SCALAR},
    "*.maxUnavailable": {"kind": Kind.SCALAR},
    "*.serviceMonitor.interval": {"kind": Kind.DURATION},
    "*.serviceMonitor.scrapeTimeout": {"kind": Kind.DURATION},
    "operator.logging.level": {"kind": Kind.SCALAR},
    "operator.imagePullSecrets": {"kind": Kind.NAMES},
    "draDriver.imagePullSecrets": {"kind": Kind.NAMES},
    "*.config.data": {"kind": Kind.TEXT_MAP},
    "dcgmExporter.config.data": {"kind": Kind.TEXT},
    "driver.nvidiaDriverCRD.driverType": {"allowed": ["gpu", "vgpu", "vgpu-host-manager"]},
    # NFD's own schema checks types, so only the keys that decide placement are typed here.
    **{f"{NFD}.{name}.*": {"kind": Kind.ANY} for name in _NFD_DAEMONS},
    **{f"{NFD}.{name}.enable": {"kind": Kind.BOOL} for name in _NFD_DAEMONS},
    "*.nodeSelector": {"kind": Kind.TEXT_MAP},
    "*.tolerations": {"kind": Kind.TOLERATIONS},
}
"""By pattern, what replaces the facts that the files suggest. A later pattern wins."""
