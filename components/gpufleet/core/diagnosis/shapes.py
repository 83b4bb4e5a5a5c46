"""The types of the live fields that a diagnosis reads, so that no other code has to doubt them.

A real API server sends these types, but a proxy, a cache or a loose CRD may send anything.
"""

from datetime import datetime
from typing import Any, NamedTuple

Shape = Any
"""A type, a mapping of fields to shapes, a list of one shape, or one of the classes below.

It can also be a function, which returns the value to keep, or None.
"""


class Each(NamedTuple):
    """A mapping with any keys, such as labels."""

    value: Shape


class Needed(NamedTuple):
    """A field without which the mapping that holds it is of no use."""

    value: Shape


class Always(NamedTuple):
    """A mapping that is taken to be empty if it is absent."""

    fields: dict[str, Shape]


def _time(value: Any) -> str | None:
    try:
        return value if datetime.fromisoformat(value).tzinfo else None
    except (TypeError, ValueError):
        return None


def _quantity(value: Any) -> str | None:
    return str(value) if type(value) in (str, int) else None


_QUANTITIES = Each(_quantity)


def _texts(*names: str) -> dict[str, Shape]:
    return dict.fromkeys(names, str)


_METADATA = {
    "name": Needed(str),
    "generateName": str,
    "labels": Each(str),
    "annotations": Each(str),
    "creationTimestamp": _time,
    "deletionTimestamp": _time,
}
_GLOBAL = {"metadata": Needed(_METADATA)}
_NAMESPACED = {"metadata": Needed({**_METADATA, "namespace": Needed(str)})}
_CONDITION = {**_texts("type", "status", "reason", "message"), "lastTransitionTime": _time}
_STATUS = {"conditions": [_CONDITION]}
_CONTAINER = {
    **_texts("name", "image"),
    "resources": {"limits": _QUANTITIES, "requests": _QUANTITIES},
}
_TOLERATIONS = [_texts("key", "operator", "value", "effect")]
_POD_SPEC = {
    **_texts("nodeName", "priorityClassName"),
    "nodeSelector": Each(str),
    "tolerations": _TOLERATIONS,
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
}
_STATE = Each({**_texts("reason", "message"), "exitCode": int})
_CONTAINER_STATUS = {
    "name": Needed(str),
    "image": str,
    "ready": bool,
    "state": _STATE,
    "lastState": _STATE,
}

NAMESPACE = _GLOBAL
NODE = {
    **_GLOBAL,
    "spec": {
        "providerID": str,
        "taints": [{"key": Needed(str), "effect": Needed(str), "value": str}],
    },
    "status": {
        **_STATUS,
        "capacity": _QUANTITIES,
        "allocatable": _QUANTITIES,
        "nodeInfo": _texts(
            "osImage", "kubeletVersion", "containerRuntimeVersion", "architecture", "kernelVersion"
        ),
    },
}
POD = {
    **_NAMESPACED,
    "spec": Always(_POD_SPEC),
    "status": {
        **_STATUS,
        **_texts("phase", "reason", "message"),
        "containerStatuses": [_CONTAINER_STATUS],
        "initContainerStatuses": [_CONTAINER_STATUS],
    },
}
WORKLOAD = {
    **POD,
    "spec": Always({**_POD_SPEC, "volumes": [{"name": Needed(str)}]}),
}
_REQUIREMENT = {"key": Needed(str), "operator": Needed(str), "values": [str]}
_SELECTOR = {"matchLabels": Each(str), "matchExpressions": [_REQUIREMENT]}
BUDGET = {**_NAMESPACED, "spec": {"selector": _SELECTOR}}
_VARIABLES = [{"name": Needed(str), "value": str}]
_DAEMON = {**_CONTAINER, "env": _VARIABLES, "ports": [{"name": str}]}
_TEMPLATE = {
    "metadata": {"labels": Each(str), "annotations": Each(str)},
    "spec": Needed({**_POD_SPEC, "containers": [_DAEMON]}),
}
DAEMONSET = {
    **_NAMESPACED,
    "spec": Needed({"selector": {"matchLabels": Each(str)}, "template": Needed(_TEMPLATE)}),
}
SERVICE = {**_NAMESPACED, "spec": {"selector": Each(str), "ports": [{"name": str}]}}
MONITOR = {
    **_NAMESPACED,
    "spec": {
        "selector": _SELECTOR,
        "namespaceSelector": {"any": bool, "matchNames": [str]},
        "endpoints": [_texts("port", "path")],
        "podMetricsEndpoints": [_texts("port", "path")],
    },
}
PROMETHEUS = {
    **_NAMESPACED,
    "spec": {
        f"{item}Monitor{scope}Selector": _SELECTOR
        for item in ("service", "pod")
        for scope in ("", "Namespace")
    },
}
DEPLOYMENT = {**_NAMESPACED, "status": {**_STATUS, "availableReplicas": int}}
_COMMAND = {"command": [str], "args": [str], "env": _VARIABLES}
DEPLOYED_COMMAND = {**_NAMESPACED, "spec": {"template": {"spec": {"containers": [_COMMAND]}}}}
_EXPORTER = {"dcgmExporter": {"serviceMonitor": {"additionalLabels": Each(str)}}}
POLICY = {
    **_GLOBAL,
    "spec": Always({"driver": {}, "devicePlugin": {"config": {"name": str}}, **_EXPORTER}),
    "status": {**_STATUS, **_texts("state", "namespace")},
}
DRIVER = {
    **_GLOBAL,
    "spec": Always({"nodeSelector": Each(str), "tolerations": _TOLERATIONS, "driverType": str}),
    "status": _STATUS,
}
GPU_CLUSTER = {**_GLOBAL, "spec": _EXPORTER, "status": _STATUS}
EVENT = {
    **_texts("reason", "message"),
    "involvedObject": Needed({"name": Needed(str)}),
    "lastTimestamp": _time,
}
RESOURCE_SLICE = {"spec": Always({"nodeName": str})}
CONFIG_MAP = {"data": Each(str)}
NAMED_CONFIG_MAP = {**_NAMESPACED, **CONFIG_MAP}
ANY: Shape = {}


def conformed(value: Any, shape: Shape, flaws: set[str], path: str = "") -> Any:
    """Returns `value` without the parts that do not fit the shape, or None if no part does.

    A field that the shape does not mention is kept. Null means absent, and is no flaw.

    :param flaws: Gets the path of each field that was dropped.
    """
    if value is None:
        return None
    kind = type(shape)
    kept: Any = None
    if kind is type:
        kept = value if type(value) is shape else None
    elif callable(shape):
        kept = shape(value)
    elif kind is list and isinstance(value, list):
        items = (conformed(item, shape[0], flaws, path) for item in value)
        kept = [item for item in items if item is not None]
    elif kind is Each and isinstance(value, dict):
        if shape.value in (str, _quantity) and set(map(type, value.values())) <= {str}:
            return value
        pairs = ((key, conformed(item, shape.value, flaws, path)) for key, item in value.items())
        kept = {key: item for key, item in pairs if item is not None}
    elif kind is dict and isinstance(value, dict):
        return _with_fields(value, shape, flaws, f"{path}." if path else "")
    if kept is None:
        flaws.add(path or "the whole object")
    return kept


def _with_fields(value: dict[str, Any], fields: Shape, flaws: set[str], prefix: str) -> Any:
    kept = dict(value)
    for name, shape in fields.items():
        kind, item = type(shape), value.get(name)
        inner = shape[0] if kind is Needed or kind is Always else shape
        if type(item) is inner:
            continue  # Most fields are such leaves, and a large cluster has millions.
        if item is not None:
            item = conformed(item, inner, flaws, prefix + name)
        if item is not None or kind is Always:
            kept[name] = {} if item is None else item
        elif kind is Needed:
            flaws.add(prefix + name)
            return None
        else:
            kept.pop(name, None)
    return kept
