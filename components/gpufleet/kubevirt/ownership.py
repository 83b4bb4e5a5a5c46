"""Which parts of a live KubeVirt resource we can write without harming another owner's.

Its gate and device lists are atomic: whoever applies one replaces all of it, and removes all of
it on destroy.
"""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.findings import Problems
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.text import listed
from gpufleet.core.values import Values, leaves, lookup, mappings_in, merge, nested
from gpufleet.kubevirt.devices import FEATURE_GATES, MDEV_ENABLED, MDEV_GATE

MARK_PREFIX = "gpufleet.io/patch-"


def safe_to_write(wanted: Mapping[str, Any], live: Mapping[str, Any], mark: str) -> Values:
    """`wanted` without what others already provide. Raises Refused if it would displace theirs.

    :param mark: The annotation that our patch, and no other, applies.
    """
    metadata = live["metadata"]
    problems = Problems(f"The change to KubeVirt {metadata['namespace']}/{metadata['name']}")
    _check_mediated_devices(wanted, lookup(live, "spec.configuration", {}), problems)
    ours, gpufleets = _marked_by(live, mark), _marked_by(live, MARK_PREFIX)
    writable: Values = {}
    for path, value in leaves(wanted):
        key = f"spec.configuration.{path}"
        current, owners = lookup(live, key), _owners(live, key)
        # An equal value can have two owners, so a renamed component takes over without a gap.
        if current is None or (owners and owners <= (gpufleets if current == value else ours)):
            writable = merge(writable, nested(path, value))
        elif owners & (gpufleets - ours):
            message = "Another KubevirtPassthrough owns this field, with other contents."
            fix = "Use one for the cluster. To rename it, change nothing else at once."
            problems.add(key, message, fix)
        elif missing := missing_from(value, current):
            problems.add(
                key,
                f"{listed(sorted(owners - ours)) or 'Someone else'} owns this field and it lacks "
                f"{json.dumps(missing)}. Writing it would replace their entries, and "
                "destroying the stack would then delete them.",
                "Add ours where that owner keeps its configuration, then run pulumi up again. "
                f"By hand: {_command_for(metadata, path, missing)}",
            )
    _check_something_remains(wanted, live, problems)
    problems.refuse_if_any()
    return writable


def _fields_at(live: Mapping[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    """Each manager that owns something at `path`, with what it owns there."""
    field = ".".join(f"f:{part}" for part in path.split("."))
    for entry in mappings_in(lookup(live, "metadata.managedFields")):
        if (owned := lookup(entry.get("fieldsV1"), field)) is not None:
            yield entry["manager"], owned


def _owners(live: Mapping[str, Any], path: str) -> set[str]:
    return {manager for manager, _ in _fields_at(live, path)}


def _marked_by(live: Mapping[str, Any], mark: str) -> set[str]:
    annotations = _fields_at(live, "metadata.annotations")
    return {
        manager for manager, owned in annotations if any(k.startswith(f"f:{mark}") for k in owned)
    }


def missing_from(wanted: Any, current: Any) -> list[Any]:
    if not isinstance(wanted, list):
        return [] if wanted == current else [wanted]
    present = [_comparable(item) for item in current]
    return [item for item in wanted if _comparable(item) not in present]


def _comparable(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {**item, "pciVendorSelector": str(item.get("pciVendorSelector")).upper()}
    return item


def _check_something_remains(
    wanted: Mapping[str, Any], live: Mapping[str, Any], problems: Problems
) -> None:
    ours = [f"configuration.{path}." for path, _ in leaves(wanted)]
    present = (path for path, _ in leaves(live.get("spec") or {}))
    if all(any(mine.startswith(f"{path}.") for mine in ours) for path in present):
        command = _command(live["metadata"], "/spec/imagePullPolicy", ["IfNotPresent"])
        problems.add(
            "spec",
            "Nothing else is set in it, so destroying the stack would leave it without a spec, "
            "which the API server refuses.",
            f"Set any other field, then run pulumi up again. By hand: {command}",
        )


def _command_for(metadata: Mapping[str, Any], path: str, missing: list[Any]) -> str:
    pointer = "/spec/configuration/" + path.replace(".", "/")
    return _command(metadata, pointer if path == MDEV_ENABLED else f"{pointer}/-", missing)


def _command(metadata: Mapping[str, Any], pointer: str, values: list[Any]) -> str:
    patch = json.dumps([{"op": "add", "path": pointer, "value": item} for item in values])
    target = ["-n", metadata["namespace"], "patch", "kubevirt", metadata["name"]]
    return shlex.join(["kubectl", *target, "--type=json", "-p", patch, ON_CLUSTER])


def disables_mediated_devices(configuration: Mapping[str, Any]) -> bool:
    gates = lookup(configuration, FEATURE_GATES) or []
    return lookup(configuration, MDEV_ENABLED) is False or MDEV_GATE in gates


def _check_mediated_devices(
    wanted: Mapping[str, Any], live: Mapping[str, Any], problems: Problems
) -> None:
    mediated = live.get("mediatedDevicesConfiguration") or {}
    in_use = any(value for name, value in mediated.items() if name != "enabled")
    if in_use and disables_mediated_devices(wanted) and not disables_mediated_devices(live):
        problems.add(
            "spec.configuration.mediatedDevicesConfiguration",
            "KubeVirt creates mediated devices for someone else, and this change would stop that.",
            "Set disable_mdev_configuration to false.",
        )
