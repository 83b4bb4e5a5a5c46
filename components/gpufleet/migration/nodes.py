"""Changes to Nodes that can be undone. Each is written with its mark, in one request."""

from collections.abc import Mapping
from typing import Any

from gpufleet.cluster.client import Writer
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import labels_of, name_of
from gpufleet.core.values import lookup
from gpufleet.migration.requirements import Side
from gpufleet.migration.stages import DRIVER_LABEL

_CORDONED = "gpufleet.io/cordoned"
_HELD = "gpufleet.io/operands-label-added"
_DRIVER_WAS = "gpufleet.io/driver-label-was"


class PoolNodes:
    def __init__(self, cluster: Writer, side: Side) -> None:
        self._cluster, self._selector = cluster, labels.as_selector(side.selector)

    def listed(self) -> list[Any]:
        return list(self._cluster.items("/api/v1/nodes", labelSelector=self._selector))

    def set_operands(self, value: str | None) -> None:
        for node in self.listed():
            if (was := labels_of(node).get(labels.ALL_OPERANDS)) != value:
                is_ours = value and (was is None or _HELD in _marks(node))
                marks = {_HELD: "true" if is_ours else None}
                self._patch(node, {labels.ALL_OPERANDS: value}, marks)

    def restore_operands(self) -> None:
        """Leaves alone a label that the node registered with."""
        for node in self.listed():
            if _HELD in _marks(node):
                self._patch(node, {labels.ALL_OPERANDS: None}, {_HELD: None})

    def release_driver(self) -> None:
        for node in self.listed():
            if (was := labels_of(node).get(DRIVER_LABEL, "true")) != "false":
                self._patch(node, {DRIVER_LABEL: "false"}, {_DRIVER_WAS: was})

    def restore_driver(self) -> None:
        for node in self.listed():
            if was := _marks(node).get(_DRIVER_WAS):
                self._patch(node, {DRIVER_LABEL: was}, {_DRIVER_WAS: None})

    def cordon(self) -> list[Any]:
        nodes = self.listed()
        for node in nodes:
            if not lookup(node, "spec.unschedulable"):
                self._patch(node, marks={_CORDONED: "true"}, unschedulable=True)
        return nodes

    def uncordon(self) -> None:
        """Leaves alone a node that someone else cordoned."""
        for node in self.listed():
            if _CORDONED in _marks(node):
                self._patch(node, marks={_CORDONED: None}, unschedulable=False)

    def _patch(
        self,
        node: Any,
        new_labels: Mapping[str, str | None] | None = None,
        marks: Mapping[str, str | None] | None = None,
        **spec: Any,
    ) -> None:
        metadata = {"labels": new_labels or {}, "annotations": marks or {}}
        self._cluster.patch(f"/api/v1/nodes/{name_of(node)}", {"metadata": metadata, "spec": spec})


def _marks(node: Any) -> Mapping[str, str]:
    return lookup(node, "metadata.annotations") or {}
