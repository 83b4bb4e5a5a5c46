"""The DCGM exporter starts, and exports the metrics that were asked for."""

import csv
from collections.abc import Iterator
from typing import Any

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.chart.variables import is_true
from gpufleet.core.rules.base import Violation, set_value, warning
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.text import listed
from gpufleet.core.versions import is_before

_SECTION = "dcgmExporter"
_ENV, _NAME, _CREATE, _DATA = (
    f"{_SECTION}.{key}" for key in ("env", "config.name", "config.create", "config.data")
)
_FOLDER, _OWN_FILE = "/etc/dcgm-exporter", "dcgm-metrics.csv"
_BUILT_IN_FILES = (
    "dcp-metrics-included.csv",
    "default-counters.csv",
    "1.x-compatibility-metrics.csv",
)
_METRIC_TYPES = ("gauge", "counter", "histogram", "summary", "label")
_POD_FIELDS = {
    "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS": f"{_SECTION}.enablePodLabels",
    "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID": f"{_SECTION}.enablePodUID",
}
CLOCK_EVENTS = "DCGM_FI_DEV_CLOCKS_EVENT_REASONS"
CLOCK_EVENTS_FORMERLY = "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"
_CHARTS_WITHOUT_FORMER_NAME = ("26.3.0", "26.3.2")
"""From the first of these charts until the second, the exporter knows only the new name."""
_PORT = ":9400"
_LOOPBACK = ("localhost", "127.0.0.1")


@warning("exporter-metrics-unread")
def exporter_metrics_unread(subject: Subject) -> Iterator[Violation]:
    """A list of metrics reaches the DCGM exporter through the ConfigMap in
    `dcgmExporter.config.name`, under the key `dcgm-metrics.csv`. The exporter exits if its file is
    missing, or has a line without exactly three fields, or names a field that it does not know.
    GPUs still work.

    Fix: Give `name`, `create` and `data`, and leave `DCGM_EXPORTER_COLLECTORS` to the operator.
    """
    values = subject.values
    if _SECTION not in subject.placement.components:
        return
    name, data = values.get(_NAME), values.get(_DATA)
    if data and not name:
        yield Violation(_NAME, "The list of metrics has no ConfigMap name.", f"Give {_NAME}.")
    elif data and not values.on(_CREATE):
        yield set_value(_CREATE, True, f"{_DATA} is ignored while {_CREATE} is false.")
    elif name and values.on(_CREATE) and not data:
        yield Violation(_DATA, "The chart creates no ConfigMap without data.", f"Give {_DATA}.")
    yield from _mistakes_in_list(values, _DATA, data)
    key, files = subject.config_map(f"{_SECTION}.config")
    if files and _OWN_FILE not in files:
        yield Violation(key, f"The exporter's pod needs the key {_OWN_FILE}.", "Rename the key.")
    yield from _mistakes_in_list(values, key, files.get(_OWN_FILE))
    yield from _wrong_file(values)


def _wrong_file(values: ChartValues) -> Iterator[Violation]:
    path = values.variable(_SECTION, "DCGM_EXPORTER_COLLECTORS")
    is_own = path == f"{_FOLDER}/{_OWN_FILE}"
    is_built_in = path in [f"{_FOLDER}/{file}" for file in _BUILT_IN_FILES]
    if path and values.get(_NAME) and not is_own:
        message = f"DCGM_EXPORTER_COLLECTORS points at {path}, so {_NAME} is not read."
        yield Violation(_ENV, message, "Remove the variable.")
    elif path and not (values.get(_NAME) or is_built_in or values.is_given(f"{_SECTION}.image")):
        message = f"DCGM_EXPORTER_COLLECTORS points at {path}, which nothing mounts."
        yield Violation(_ENV, message, f"Remove it, and name your ConfigMap in {_NAME}.")


def fields_in(text: Any) -> set[str]:
    """Returns the names of the fields in the exporter's list of metrics."""
    lines = text.splitlines() if isinstance(text, str) else []
    return {line.partition(",")[0].strip() for line in lines}


def _mistakes_in_list(values: ChartValues, key: str, text: Any) -> Iterator[Violation]:
    """Reports the first malformed line in a list of metrics, and a field that is not known."""
    lines = text.splitlines() if isinstance(text, str) else []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#") or len(line) > csv.field_size_limit():
            continue
        fields = [field.strip() for field in next(csv.reader([line]))]
        is_dcgms = fields[0].startswith("DCGM_FI_")
        if len(fields) != 3 or (is_dcgms and fields[1] not in _METRIC_TYPES):
            message = f"The exporter exits on line {number} of its list of metrics."
            fix = f"Write a field, a type ({listed(_METRIC_TYPES)}) and a text without commas."
            yield Violation(key, message, fix)
            break
    first, fixed = _CHARTS_WITHOUT_FORMER_NAME
    is_affected = is_before(values.version, fixed) and not is_before(values.version, first)
    is_charts_image = not values.is_given(f"{_SECTION}.version")
    if is_affected and is_charts_image and CLOCK_EVENTS_FORMERLY in fields_in(text):
        message = f"The exporter of chart {values.version} exits on {CLOCK_EVENTS_FORMERLY}."
        yield Violation(key, message, f"Write {CLOCK_EVENTS}, which is the same field.")


@warning("exporter-setting-unfit")
def exporter_setting_unfit(subject: Subject, site: Site) -> Iterator[Violation]:
    """An environment variable of the DCGM exporter needs something that the operator does not set
    up: another port in the Service and the probes, a separate DCGM, or the right to read pods. GPUs
    still work.

    Fix: Do as the finding says.
    """
    values = subject.values
    if _SECTION not in subject.placement.components:
        return
    address = values.variable(_SECTION, "DCGM_EXPORTER_LISTEN")
    if address and ":" in address and not address.endswith(_PORT):
        message = f"The exporter listens on {address}, but its Service and probes use {_PORT}."
        yield Violation(_ENV, message, "Remove DCGM_EXPORTER_LISTEN.")
    engine = values.variable(_SECTION, "DCGM_REMOTE_HOSTENGINE_INFO") or ""
    if engine.startswith("nvidia-dcgm") and not values.on("dcgm.enabled"):
        message = f"The exporter connects to {engine}, but dcgm.enabled is false."
        yield Violation(_ENV, message, "Remove DCGM_REMOTE_HOSTENGINE_INFO.")
    elif engine.startswith(_LOOPBACK) and not values.on(f"{_SECTION}.hostNetwork"):
        message = f"The exporter connects to {engine}, which is its own pod and not the host."
        yield Violation(_ENV, message, f"Remove the variable, or set {_SECTION}.hostNetwork.")
    wanted = [(name, key) for name, key in _POD_FIELDS.items() if is_true(values, _SECTION, name)]
    has_access = any(map(values.on, _POD_FIELDS.values()))
    for name, key in wanted if not (has_access or values.line.reads_exporter_variables) else ():
        fix = f"Set {key} to true, which needs chart 26.3.2 or newer."
        yield Violation(_ENV, f"With {name} alone, the exporter may not read pods.", fix)
