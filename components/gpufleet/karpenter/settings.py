"""The arguments of KarpenterGpuNodePool, and the pool that they describe."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Required, cast

from gpufleet.arguments.pools import AllocationSettings, Pool, described_pool, with_gpu_taint
from gpufleet.arguments.types import GpuModel, Identifier, Identifiers, Text
from gpufleet.arguments.validation import default
from gpufleet.base.target import ClusterArgs
from gpufleet.core.catalog.aws_instances import (
    ARM,
    INSTANCES,
    X86,
    Instance,
    is_settled,
    resolve_instances,
)
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.plan.dra import CONTROLLER_TAINT
from gpufleet.core.pools.claims import DRA
from gpufleet.eks import efa
from gpufleet.eks.login import EksClusterArgs
from gpufleet.eks.node_settings import (
    Ec2NodeSettings,
    check_node_settings,
    driver_branch_of,
    types_in,
)

_AMI_VERSIONS = {
    "al2023": (r"v?(\d{8})", "v20260801"),
    "bottlerocket": (r"v?(\d+\.\d+\.\d+)", "v1.50.0"),
}
_MAX_RESERVATIONS = 30
_RESERVED = re.compile(
    r"([\w.-]+\.)?karpenter\.(sh|k8s\.aws)/|kubernetes\.io/cluster/|eks:eks-cluster-name$"
)
# EC2 counts no GPU on these, so Karpenter never starts one for a pod that asks for a GPU.
_SLICED_FAMILIES = ("g6f", "gr6f")


class KarpenterPoolSettings(Ec2NodeSettings, AllocationSettings, total=False):
    ami_version: Annotated[str | None, default(None)]
    """The [AMI version](karpenter.md#pinning-the-image), such as `v20260801`, or `v1.50.0` for
    Bottlerocket. Required unless `ami_id` is given."""
    instance_types: Annotated[Sequence[str], default([])]
    """Whole families such as `g6`, or types such as `g6.xlarge`. Default: any x86 NVIDIA type
    that the image has a driver for."""
    capacity_types: Annotated[
        Sequence[Literal["reserved", "spot", "on-demand"]] | None, default(None, min_length=1)
    ]
    """Karpenter tries reserved capacity first, then spot. Default: spot and on-demand, but neither
    for a pool with both `efa` and reservations."""
    capacity_reservation_ids: Annotated[Identifiers | None, default(None)]
    """Reservations or Capacity Blocks to use first. They add `reserved` to `capacity_types`."""
    weight: Annotated[int | None, default(None, ge=1, le=100)]
    """Among the pools that suit a pod, Karpenter tries the one with the highest weight first."""
    zone: Annotated[Text | None, default(None)]
    """The one zone for its nodes. Default: with `efa`, that of the one subnet in `subnet_ids`."""
    gpu_limit: Annotated[int, default(8, ge=1)]
    """The most GPUs that the pool may have at once. With `sharing`, it
    [counts shares](karpenter.md#shared-gpus)."""
    disk_size_gib: Annotated[int, default(200, ge=50)]
    """The encrypted gp3 disk that holds container images."""
    consolidate_after: Annotated[str, default("5m", pattern=r"^(([0-9]+[smh])+|Never)$")]
    """How long a node stays once it is empty."""
    subnet_ids: Annotated[Identifiers | None, default(None)]
    """The nodes' subnets. Default: those tagged `karpenter.sh/discovery` with the cluster's
    name."""
    security_group_ids: Annotated[Identifiers | None, default(None)]
    """The nodes' security groups. Default: those tagged `karpenter.sh/discovery` with the cluster's
    name."""
    tags: Annotated[Mapping[str, Identifier], default({})]
    """AWS tags for the instances."""
    wait_minutes: Annotated[float, default(5, ge=0)]
    """How long `up` waits for Karpenter to find the role, image and network. 0 does not wait."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU of an instance type that gpufleet does not know."""


class KarpenterGpuNodePoolArgs(KarpenterPoolSettings, EksClusterArgs, ClusterArgs, total=False):
    node_role: Required[Identifier]
    """The name of the IAM role that Karpenter gives its nodes."""


def ami_alias(args: KarpenterPoolSettings, problems: Problems) -> str | None:
    """Returns the AMI's alias, such as `al2023@v20260801`, or None for a custom AMI."""
    version, (pattern, example) = args["ami_version"], _AMI_VERSIONS[args["image"]]
    if args["ami_id"] is not None:
        if version is not None:
            message = "A custom AMI has no version, and its ID pins it already."
            problems.add("ami_version", message, "Remove ami_version or ami_id.")
        return None
    match = re.fullmatch(pattern, version or "")
    if match is None:
        wrong = f"{version!r} is not one AMI version of {args['image']}."
        message = "ami_version is required." if version is None else wrong
        problems.add("ami_version", message, f"Pin the driver with a version such as {example}.")
    return f"{args['image']}@v{match[1] if match else ''}"


def describe(
    name: str, args: KarpenterGpuNodePoolArgs, problems: Problems
) -> tuple[Pool, list[str], tuple[int, ...]]:
    """Returns the pool, its architectures in Kubernetes' terms, and its cards that have EFA."""
    instances = [i for given in args["instance_types"] for i in _instances(given, args, problems)]
    if len({"." in given for given in args["instance_types"]}) > 1:
        message = "Karpenter would start only the types that are also in one of the families."
        problems.add("instance_types", message, "List either families or types.")
    if instances and (smallest := min(i.gpu_count for i in instances)) > args["gpu_limit"]:
        message = f"It is {args['gpu_limit']}, and the smallest node has {smallest} GPUs."
        problems.add("gpu_limit", message, f"Raise it to {smallest} or more.")
    if isinstance(role := args["node_role"], str) and role.startswith("arn:"):
        message = "Karpenter takes a role's name, not its ARN."
        problems.add("node_role", message, f"Use {role.rpartition('/')[2]!r}.")
    for setting, keys in (("labels", args["labels"]), ("tags", args["tags"])):
        for key in filter(_RESERVED.match, keys):
            problems.add(setting, f"Karpenter reserves {key}.", "Remove it.")
    _check_reservations(args, problems)
    if (zone := args["zone"]) and not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-\d+[-a-z0-9]+", zone):
        problems.add("zone", f"{zone!r} is not a zone's name.", "Give one such as us-west-2a.")
    check_node_settings(args, args["instance_types"], problems)
    cards = efa.cards_of(args, args["instance_types"], problems)
    if args["efa"] and args["zone"] is None:
        efa.check_one_subnet(args["subnet_ids"], problems, ", or set zone")
    has_controller = args["allocation"] == DRA and any(it.gpu.has_grace_cpu for it in instances)
    pool = described_pool(
        name,
        f"eks-{args['image']}",
        args,
        problems,
        gpu=[instance.gpu for instance in instances] or cast(Gpu | None, args["gpu"]),
        gpu_count=min((instance.gpu_count for instance in instances), default=None),
        machine_types=args["instance_types"],
        min_size=0,
        image_driver_branch=driver_branch_of(args, args["ami_version"]),
        efa_count=len(cards) or None,
        relabels_nodes=False,  # Karpenter gives new labels to new nodes alone.
        taints=with_gpu_taint(
            [*args["taints"], *([str(CONTROLLER_TAINT)] if has_controller else [])]
        ),
    )
    architectures = {instance.architecture for instance in instances} or {X86}
    return pool, sorted("arm64" if name == ARM else "amd64" for name in architectures), cards


def capacity_types_of(args: KarpenterPoolSettings) -> list[str]:
    reserved = [] if args["capacity_reservation_ids"] is None else ["reserved"]
    # Any other node would lack a placement group, and so be far from the reserved ones.
    usual = [] if reserved and args["efa"] else ["spot", "on-demand"]
    given = args["capacity_types"] or usual
    return [*given] if "reserved" in given else [*reserved, *given]


def _check_reservations(args: KarpenterPoolSettings, problems: Problems) -> None:
    key, given = "capacity_reservation_ids", args["capacity_reservation_ids"]
    if given is None and "reserved" in (args["capacity_types"] or ()):
        problems.add(key, "Reserved capacity needs its reservations.", f"Set {key}.")
    known = given if isinstance(given, Sequence) else ()
    for id_ in known:
        if isinstance(id_, str) and not re.fullmatch(r"cr-[0-9a-z]+", id_):
            message = f"{id_!r} is not a reservation's ID."
            problems.add(key, message, "Give one such as cr-0123abcd.")
    if len(known) > _MAX_RESERVATIONS:
        problems.add(key, f"Karpenter takes {_MAX_RESERVATIONS} of them.", "Use a second pool.")


def families_without_driver(pool: Pool) -> list[str]:
    """Returns the families that the image has no driver for, if the pool names no types."""
    unfit = (
        name
        for name, instance in INSTANCES.items()
        if instance.architecture == X86 and not pool.image_supports(instance.gpu)
    )
    return [] if pool.machine_types else sorted({name.partition(".")[0] for name in unfit})


def _instances(given: str, args: KarpenterPoolSettings, problems: Problems) -> list[Instance]:
    if given.partition(".")[0] in _SLICED_FAMILIES:
        message = f"EC2 counts no GPU on {given}, so Karpenter would never start one."
        problems.add("instance_types", message, "Use EksGpuNodePool for it.")
    types = [name if "." in name else f"{name}.xlarge" for name in types_in([given])]
    stated = None if is_settled(types[0]) else cast(Gpu | None, args["gpu"])
    return resolve_instances(types, problems, gpu=stated, describe_with="gpu")
