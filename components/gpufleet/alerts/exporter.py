"""What the DCGM exporter must publish for the alerts, and whether the final values let it."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpufleet.core import kinds
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import Finding
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.rules.exporter import CLOCK_EVENTS, CLOCK_EVENTS_FORMERLY, fields_in
from gpufleet.core.text import listed
from gpufleet.core.values import Setting, all_leaves, lookup, mappings_in

ALERTS_LACK_METRICS = warning_rule("alerts-lack-metrics", on=[kinds.OPERATOR])(
    "`values` changes the exporter or its ServiceMonitor, so that an alert may never fire, or may "
    "not name its node.",
    "Add what the finding lists, or leave those values to gpufleet.",
)

_CONFIG, _MONITOR = "dcgmExporter.config", "dcgmExporter.serviceMonitor"
SWITCHES = ("dcgmExporter.enabled", f"{_MONITOR}.enabled")
"""The exporter has a ServiceMonitor only while both are on."""
_NODE_LABEL = {
    "action": "replace",
    "sourceLabels": ["__meta_kubernetes_pod_node_name"],
    "targetLabel": "node",
}


class Metric(NamedTuple):
    name: str
    kind: str
    text: str

    def __str__(self) -> str:
        return ", ".join(self)


# A list replaces the exporter's own, so this one starts with the fields of that.
METRICS = (
    Metric("DCGM_FI_DEV_SM_CLOCK", "gauge", "Clock of the multiprocessors in MHz"),
    Metric("DCGM_FI_DEV_MEM_CLOCK", "gauge", "Clock of the memory in MHz"),
    Metric("DCGM_FI_DEV_MEMORY_TEMP", "gauge", "Degrees Celsius of the memory"),
    Metric("DCGM_FI_DEV_GPU_TEMP", "gauge", "Degrees Celsius of the GPU"),
    Metric("DCGM_FI_DEV_POWER_USAGE", "gauge", "Watts in use"),
    Metric("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "counter", "Millijoules used so far"),
    Metric("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "counter", "Transfers that PCIe had to repeat"),
    Metric("DCGM_FI_DEV_GPU_UTIL", "gauge", "Percent of the time that a kernel ran"),
    Metric("DCGM_FI_DEV_MEM_COPY_UTIL", "gauge", "Percent of the time that memory was busy"),
    Metric("DCGM_FI_DEV_ENC_UTIL", "gauge", "Percent of the time that the encoder was busy"),
    Metric("DCGM_FI_DEV_DEC_UTIL", "gauge", "Percent of the time that the decoder was busy"),
    Metric("DCGM_FI_DEV_XID_ERRORS", "gauge", "Code of the latest Xid"),
    Metric("DCGM_FI_DEV_FB_FREE", "gauge", "MiB of memory that are free"),
    Metric("DCGM_FI_DEV_FB_USED", "gauge", "MiB of memory that are in use"),
    Metric("DCGM_FI_DEV_FB_RESERVED", "gauge", "MiB of memory that the driver keeps"),
    Metric("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", "counter", "Traffic over all NVLink lanes"),
    Metric("DCGM_FI_DEV_VGPU_LICENSE_STATUS", "gauge", "Whether the vGPU has a licence"),
    Metric("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "counter", "Rows moved after lost data"),
    Metric("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "counter", "Rows moved after mended data"),
    Metric("DCGM_FI_DEV_ROW_REMAP_FAILURE", "gauge", "1 if a faulty row could not be moved"),
    Metric("DCGM_FI_DRIVER_VERSION", "label", "Release of the driver"),
    Metric("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "gauge", "Share of the time that the GPU worked"),
    Metric("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "gauge", "Share of cycles with tensor work"),
    Metric("DCGM_FI_PROF_DRAM_ACTIVE", "gauge", "Share of cycles with memory traffic"),
    Metric("DCGM_FI_PROF_PCIE_TX_BYTES", "gauge", "Bytes sent over PCIe each second"),
    Metric("DCGM_FI_PROF_PCIE_RX_BYTES", "gauge", "Bytes received over PCIe each second"),
    Metric("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "counter", "Double-bit errors since the last reset"),
    Metric(CLOCK_EVENTS, "gauge", "Bits that say what lowers the clocks"),
    Metric("DCGM_EXP_XID_ERRORS_COUNT", "gauge", "Xids of each code in the last minutes"),
)


def settings(overrides: Mapping[str, Any]) -> Iterator[Setting]:
    yield Setting(f"{_MONITOR}.enabled", True, "The alerts need the exporter's metrics.")
    reason = "An exporter that is down cannot say which node it is on."
    yield Setting(f"{_MONITOR}.relabelings", [_NODE_LABEL], reason)
    # With a name alone the ConfigMap is the user's, and the chart must not write over it.
    if lookup(overrides, f"{_CONFIG}.name") and not lookup(overrides, f"{_CONFIG}.data"):
        return
    data = "".join(f"{metric}\n" for metric in METRICS)
    # The exporter reads its list only as it starts, and a new name restarts it.
    effective = lookup(overrides, f"{_CONFIG}.data")
    digest = hashlib.sha256((effective if isinstance(effective, str) else data).encode())
    reason = "The alerts need metrics that are off by default."
    yield Setting(f"{_CONFIG}.name", f"gpufleet-metrics-{digest.hexdigest()[:8]}", reason)
    yield Setting(f"{_CONFIG}.create", True, reason)
    yield Setting(f"{_CONFIG}.data", data, reason)


def shortfalls(values: ChartValues, queries: str) -> Iterator[Finding]:
    """Warns where the user's values take away a metric or a label that the alerts need."""
    for key in SWITCHES:
        if not values.on(key):
            message = f"With {key} off, Prometheus gets no GPU metrics from the operator."
            yield ALERTS_LACK_METRICS.finding(key, message, "Remove it from values.")
            return
    other_source = next(_other_sources(values), None)
    is_readable = values.on(f"{_CONFIG}.create") and not other_source
    data = values.get(f"{_CONFIG}.data") if is_readable else None
    published = {CLOCK_EVENTS if it == CLOCK_EVENTS_FORMERLY else it for it in fields_in(data)}
    if missing := [it for it in METRICS if it.name in queries and it.name not in published]:
        key = other_source or _CONFIG
        names = listed(it.name for it in missing)
        if published:
            message = f"Your list of metrics lacks {names}."
            fix = f"Add these lines: {'; '.join(map(str, missing))}"
        else:
            message = f"gpufleet cannot read your list of metrics. It must have {names}."
            fix = f"Check that it does, then waive this rule. Or remove it from {key}."
        yield ALERTS_LACK_METRICS.finding(key, message, fix)
    key = f"{_MONITOR}.relabelings"
    if not any(it.get("targetLabel") == "node" for it in mappings_in(values.get(key))):
        message = "Your relabelings replace the one that lets GpuExporterDown name the node."
        yield ALERTS_LACK_METRICS.finding(key, message, f"Add this one: {_NODE_LABEL}")


def _other_sources(values: ChartValues) -> Iterator[str]:
    """Yields the keys that point the exporter at another list of metrics than `config`."""
    if "DCGM_EXPORTER_CONFIGMAP_DATA" in values.env("dcgmExporter"):
        yield "dcgmExporter.env"
    arguments = all_leaves(values.get("dcgmExporter.args"))
    if any(re.match(r"--?(f|collectors|m|configmap-data)(=|$)", str(it)) for it in arguments):
        yield "dcgmExporter.args"
