"""Picks out a pool's nodes by labels that they already have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Object, labels_of, name_of

EVERY_GPU_NODE = {labels.GPU_PRESENT: "true"}

# A new node of the pool gets these without a driver. The best selectors come first.
_LASTING = (labels.GPU_PRESENT, *labels.INSTANCE_TYPES, *labels.NVIDIA_PCI_VARIANTS)
_HOSTNAME = "kubernetes.io/hostname"


class Selection(NamedTuple):
    shared: Mapping[str, str]
    """Every label that all of the pool's nodes have."""
    selector: dict[str, str]
    others: set[str]
    """The nodes outside the pool that the selector matches too."""

    @property
    def remarks(self) -> Iterator[str]:
        if self.others:
            yield f"No label tells them from other nodes, such as {min(self.others)}."
        if any(labels.needs_driver(key) or key == _HOSTNAME for key in self.selector):
            yield "A new node would not match this selector. Change it before they get a driver."


class Labelled:
    """A cluster's nodes, indexed by their labels."""

    def __init__(self, nodes: Sequence[Object]) -> None:
        self._names = set(map(name_of, nodes))
        self._having: dict[tuple[str, str], set[str]] = defaultdict(set)
        for node in nodes:
            for label in labels_of(node).items():
                self._having[label].add(name_of(node))

    def select(self, members: Sequence[Object], workload: str, keys: Sequence[str]) -> Selection:
        """Adds one label at a time, from `keys` on, while that leaves more other nodes out."""
        names = set(map(name_of, members))
        shared = {k: v for k, v in labels_of(members[0]).items() if names <= self._having[k, v]}
        if shared.get(labels.WORKLOAD) != workload:
            shared.pop(labels.WORKLOAD, None)  # The operator ignores it, and a pool refuses it.

        def rank(key: str) -> tuple[bool, bool, int]:
            return key == _HOSTNAME, labels.needs_driver(key), len(self._having[key, shared[key]])

        preferred = (key for key in (*keys, *_LASTING) if key in shared)
        selector: dict[str, str] = {}
        others = self._names - names
        for key in (*preferred, *sorted(shared, key=rank)):
            remaining = others & self._having[key, shared[key]]
            if not selector or remaining != others:
                selector[key], others = shared[key], remaining
        return Selection(shared, selector or EVERY_GPU_NODE, others)
