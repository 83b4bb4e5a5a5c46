"""The Grafana dashboard."""

import json
from typing import Any, NamedTuple

from gpufleet.alerts import queries
from gpufleet.alerts.queries import by_gpu, renamed

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_CHOSEN_NODES = 'node=~"$node"'
_CHOSEN = f"{{{_CHOSEN_NODES}}}"
_THE_GPU = "{{node}} GPU {{gpu}}"
_WIDTH, _HEIGHT = 12, 8


class _Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]
    """By what each line's legend says after the GPU."""


def _of(metric: str, *more: str) -> str:
    return by_gpu(metric + _CHOSEN, *more)


def _sliced(metric: str) -> str:
    return _of(metric, "GPU_I_ID")


_USED, _FREE = _sliced("DCGM_FI_DEV_FB_USED"), _sliced("DCGM_FI_DEV_FB_FREE")
_ACTIVE = f"100 * {_sliced('DCGM_FI_PROF_GR_ENGINE_ACTIVE')} or {_sliced('DCGM_FI_DEV_GPU_UTIL')}"
_XID = by_gpu(renamed(f"DCGM_FI_DEV_XID_ERRORS{_CHOSEN}", "err_code", "xid"), "xid")
_PANELS = (
    _Panel("Use", "percent", {"{{GPU_I_ID}}": _ACTIVE}),
    _Panel("Memory in use", "percent", {"{{GPU_I_ID}}": f"100 * {_USED} / ({_USED} + {_FREE})"}),
    _Panel(
        "Temperature",
        "celsius",
        {"": _of("DCGM_FI_DEV_GPU_TEMP"), "memory": f"{_of('DCGM_FI_DEV_MEMORY_TEMP')} > 0"},
    ),
    _Panel("Power", "watt", {"": _of("DCGM_FI_DEV_POWER_USAGE")}),
    _Panel("Errors: latest Xid", "none", {"Xid {{xid}}": f"{_XID} > 0"}),
    _Panel(
        "Errors: memory",
        "none",
        {
            "double-bit errors": _of("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL"),
            "remapped rows": _of("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"),
            "failed remap": _of("DCGM_FI_DEV_ROW_REMAP_FAILURE"),
        },
    ),
    _Panel(
        "Throttling",
        "bool",
        {
            "heat": queries.throttled(*queries.THERMAL, _CHOSEN_NODES),
            "power brake": queries.throttled(*queries.POWER_BRAKE, _CHOSEN_NODES),
            "power limit": queries.throttled(*queries.POWER_CAP, _CHOSEN_NODES),
        },
    ),
)


def dashboard() -> str:
    node = {
        "name": "node",
        "label": "Node",
        "type": "query",
        "datasource": _SOURCE,
        "query": "label_values(DCGM_FI_DEV_FB_FREE, node)",
        "refresh": 2,  # Whenever the time range changes.
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    source = {"name": "datasource", "label": "Source", "type": "datasource", "query": "prometheus"}
    document = {
        "uid": "gpufleet-gpus",
        "title": "GPUs",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": [source, node]},
        "panels": [_as_json(number, panel) for number, panel in enumerate(_PANELS)],
    }
    return json.dumps(document)


def _as_json(number: int, panel: _Panel) -> dict[str, Any]:
    row, column = divmod(number, 2)
    return {
        "id": number + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "gridPos": {"x": column * _WIDTH, "y": row * _HEIGHT, "w": _WIDTH, "h": _HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": letter, "expr": query, "legendFormat": f"{_THE_GPU} {legend}".strip()}
            for letter, (legend, query) in zip("ABC", panel.queries.items(), strict=False)
        ],
    }
