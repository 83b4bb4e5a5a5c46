"""How much disk a node group's nodes offer to pods, which an autoscaler cannot work out itself."""

from collections.abc import Mapping

from gpufleet.core.kube.quantities import GI
from gpufleet.eks.settings import EksPoolSettings

_GB_BY_FAMILY = {
    "g4dn": "xlarge:125 2xlarge:225 4xlarge:225 8xlarge:900 12xlarge:900 16xlarge:900 metal:1800",
    "g5 g6 g6e": "xlarge:250 2xlarge:450",
    "g5 g6 g6e gr6": "4xlarge:600 8xlarge:900",
    "g5 g6e": "12xlarge:3800 16xlarge:1900 24xlarge:3800 48xlarge:7600",
    "g6": "12xlarge:3760 16xlarge:1880 24xlarge:3760 48xlarge:7520",
    "g6f": "large:100 xlarge:100 2xlarge:200",
    "g6f gr6f": "4xlarge:450",
    "g7": "2xlarge:440 4xlarge:875 8xlarge:930 12xlarge:1900 24xlarge:3800 48xlarge:7600"
    " metal:7600",
    "g7e": "2xlarge:1900 4xlarge:1900 8xlarge:1900 12xlarge:3800 24xlarge:7600 48xlarge:15200",
    "p3dn": "24xlarge:1800",
    "p4d p4de": "24xlarge:8000",
    "p5": "4xlarge:3800",
    "p5 p5e p5en p6-b200 p6-b300 p7-rubin": "48xlarge:30400",
}
LOCAL_DISK_GB: Mapping[str, int] = {
    f"{family}.{size}": int(gb)
    for families, sizes in _GB_BY_FAMILY.items()
    for family in families.split()
    for size, gb in (entry.split(":") for entry in sizes.split())
}
"""The total size of each instance type's own disks."""

# The file system takes up to 2%. The kubelet then holds back 10% for eviction, and 1 GiB.
_USABLE, _RESERVED_GIB = 0.98 * 0.9, 1


def offered(args: EksPoolSettings) -> dict[str, str]:
    """Returns the least that a node offers. It is empty for local disks of an unknown size."""
    size: float = args["disk_size_gib"]
    if args["local_nvme"]:
        size = min(LOCAL_DISK_GB.get(name, 0) for name in args["instance_types"]) * 10**9 / GI
    return {"ephemeral-storage": f"{int(size * _USABLE) - _RESERVED_GIB}Gi"} if size else {}
