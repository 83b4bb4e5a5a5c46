"""Writes the tables of the chart's keys from NVIDIA's values and CRDs (`make chart-keys`).

A table holds facts alone: each key's path, kind, default, choices and minimum. GPUFLEET_UPSTREAM
names a folder that has `gpu-operator/<release>/` for each row of `core/chart/lines.py`.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from gpufleet.core.chart.cluster_policy import POLICY_KEY_OF, POLICY_ONLY
from gpufleet.core.chart.keys import Key, Kind, file_of
from gpufleet.core.chart.lines import LINES, ChartLine
from gpufleet.core.values import NFD, lookup, merge
from scripts.chart_templates import AMENDMENTS, TEMPLATE_KEYS, WHOLE_VALUES

_KIND_OF_TYPE = {"boolean": Kind.BOOL, "string": Kind.TEXT, "integer": Kind.INT}
_KIND_OF_VALUE = {bool: Kind.BOOL, str: Kind.TEXT, int: Kind.INT, list: Kind.LIST, dict: Kind.MAP}


def _is_whole(path: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in WHOLE_VALUES)


def _keys_in_values(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Key]]:
    for name, value in values.items():
        path = prefix + name
        if isinstance(value, dict) and value and not _is_whole(path):
            yield from _keys_in_values(value, f"{path}.")
        else:
            yield path, Key(_KIND_OF_VALUE.get(type(value), Kind.ANY))


def _keys_in_crd(schema: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Key]]:
    values_key_of = {policy_key: key for key, policy_key in POLICY_KEY_OF.items()}
    for name, field in schema["properties"].items():
        path = values_key_of.get(prefix + name, prefix + name)
        if path in POLICY_ONLY:
            continue
        if "properties" in field and not _is_whole(path):
            yield from _keys_in_crd(field, f"{path}.")
        else:
            yield path, Key(_kind_of(field), None, field.get("enum", ()), field.get("minimum"))


def _kind_of(field: Mapping[str, Any]) -> Kind:
    if field.get("x-kubernetes-int-or-string"):
        return Kind.SCALAR
    if field["type"] == "object":
        holds_text = lookup(field, "additionalProperties.type") == "string"
        return Kind.TEXT_MAP if holds_text else Kind.MAP
    if field["type"] != "array":
        return _KIND_OF_TYPE[field["type"]]
    if field["items"]["type"] == "string":
        return Kind.NAMES
    return Kind.ENV if field["items"]["properties"].keys() == {"name", "value"} else Kind.LIST


def _completed(path: str, key: Key, values: Mapping[str, Any]) -> Key:
    for pattern, changes in AMENDMENTS.items():
        if fnmatchcase(path, pattern):
            key = key._replace(**changes)
    # Other defaults stay out: no rule reads them, and they would change OpenShift's ClusterPolicy.
    default = lookup(values, path)
    is_scalar = isinstance(default, str | int) and key.kind is not Kind.ANY
    if is_scalar or (default and key.kind is Kind.TOLERATIONS):
        key = key._replace(default=default)
    return key._replace(allowed=sorted(key.allowed, key=lambda choice: choice != key.default))


def table_of(line: ChartLine, upstream: Path) -> str:
    def read(name: str) -> Any:
        return yaml.safe_load((upstream / "gpu-operator" / line.release / name).read_bytes())

    own = read("values.yaml")
    values = merge({**own, NFD: read("nfd-values.yaml")}, own)
    (version,) = read("crds/nvidia.com_clusterpolicies.yaml")["spec"]["versions"]
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    keys = dict(_keys_in_values(values)) | dict(_keys_in_crd(spec))
    sections = {path.rpartition(".")[0] for path in keys} | {""}
    for path, kind in TEMPLATE_KEYS.items():
        if path.rpartition(".")[0] in sections:
            keys[path] = Key(kind)

    rows = []
    for path, key in keys.items():
        # An empty mapping in the values is a section if the CRD has fields under it.
        if path not in sections:
            key = _completed(path, key, values)
            facts = {name: fact for name, fact in key._asdict().items() if fact not in (None, [])}
            rows.append(f" {json.dumps(path)}: {json.dumps({**facts, 'kind': key.kind.name})}")
    return "{\n" + ",\n".join(rows) + "\n}\n"


if __name__ == "__main__":
    if not (folder := os.environ.get("GPUFLEET_UPSTREAM")):
        sys.exit("Set GPUFLEET_UPSTREAM to the folder of upstream values and CRDs.")
    for row in LINES.values():
        file_of(row.name).write_text(table_of(row, Path(folder)))
