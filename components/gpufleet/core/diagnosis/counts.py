"""Whether a node that offers GPUs offers all that it has."""

from collections.abc import Iterator, Sequence

from gpufleet.core.diagnosis import detection
from gpufleet.core.kube import labels
from gpufleet.core.kube.capacity import allocatable, capacity, whole_number
from gpufleet.core.kube.objects import Object, labels_of

_SLICES = "nvidia.com/mig-"
GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"


def unhealthy(node: Object, offered: Sequence[str]) -> Iterator[str]:
    """Yields a message for each resource of which the device plugin has withdrawn some.

    A plugin keeps an unhealthy device in the capacity, and takes it out of the allocatable.

    :param offered: The resources that the node still offers, without those of an earlier layout.
    """
    for name in offered:
        has, offers = capacity(node, name), allocatable(node, name)
        if offers < has:
            only = f"Only {offers} of its {has} {name} {'is' if offers == 1 else 'are'} allocatable"
            yield f"{only}: the device plugin has marked the rest unhealthy."


def unseen(node: Object, offered: Sequence[str]) -> Iterator[str]:
    """Yields a message if a node offers fewer GPUs to containers than it is known to have."""
    node_labels = labels_of(node)
    if node_labels.get(f"{labels.MIG_CONFIG}.state", "success") != "success":
        return  # The labels are of one layout, and the resources may be of another.
    slices = [key.removesuffix(".count") for key in node_labels if _counts_slices(key)]
    # Under the strategy `single`, gpu.count counts slices. Otherwise it includes the sliced GPUs.
    counts_slices = "-MIG-" in node_labels.get(f"{labels.GPU_RESOURCE}.product", "")
    has_slices = (
        bool(slices)
        or any(name.startswith(_SLICES) for name in offered)
        or node_labels.get(labels.MIG_CONFIG, "all-disabled") != "all-disabled"
    )
    for name in slices if has_slices and not counts_slices else [labels.GPU_RESOURCE]:
        found = whole_number(node_labels.get(f"{name}.count"))
        # The name of a slice, such as mig-1g.10gb, can be the start of another's.
        own = [it for it in offered if it.removesuffix(".shared") == name or not has_slices]
        offers = _devices(node, name, own, found)
        if offers < found:
            yield f"It offers {offers} of the {found} {name} that GPU feature discovery counts."
    machine = detection.machine_of(node)
    if machine and not (has_slices or counts_slices):
        found = whole_number(node_labels.get(f"{labels.GPU_RESOURCE}.count"))
        offers = min(_devices(node, labels.GPU_RESOURCE, offered, found), found or 2**31)
        if offers < machine.gpu_count:
            kind = detection.machine_type_of(node)
            yield f"It offers {offers} of the {machine.gpu_count} GPUs that a {kind} has."


def _counts_slices(key: str) -> bool:
    return key.startswith(_SLICES) and key.endswith(".count")


def _devices(node: Object, name: str, resources: Sequence[str], found: int) -> int:
    """Counts the real GPUs or slices, each of which time slicing and MPS offer several times."""
    total = sum(allocatable(node, resource) for resource in resources)
    stated = map(labels_of(node).get, (f"{name}.replicas", GKE_REPLICAS))
    replicas = max(1, *map(whole_number, stated))
    # The plugin may not have read the sharing configuration that the labels show.
    return total if total == found or total % replicas else total // replicas
