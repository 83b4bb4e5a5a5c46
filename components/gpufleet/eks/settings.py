"""The arguments of EksGpuNodePool, and the pool that they describe."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Required, cast

from pydantic import Field

from gpufleet.arguments.pools import (
    AllocationSettings,
    AutoscalingSettings,
    Pool,
    described_pool,
    max_size_of,
    with_gpu_taint,
)
from gpufleet.arguments.types import GpuModel, Identifier, Identifiers, NodeCount
from gpufleet.arguments.validation import default
from gpufleet.core.catalog.aws_instances import Instance, resolve_instances
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import AWS_ACCELERATOR
from gpufleet.eks import efa
from gpufleet.eks.login import EksClusterArgs
from gpufleet.eks.node_settings import Ec2NodeSettings, check_node_settings, driver_branch_of

_MAX_KEY_LENGTH = 63
_MAX_TAINTS = 50
_RELEASES = {
    "al2023": (r"\d+\.\d+\.\d+-\d{8}", "1.34.1-20260801"),
    "bottlerocket": (r"\d+\.\d+\.\d+-[0-9a-f]+", "1.50.0-4a1f2c3d"),
}


class EksPoolSettings(Ec2NodeSettings, AutoscalingSettings, AllocationSettings, total=False):
    instance_types: Required[Annotated[Sequence[str], Field(min_length=1, max_length=20)]]
    """EC2 types with NVIDIA GPUs, of one architecture. Several make Spot easier to get."""
    release_version: Annotated[Identifier | None, default(None)]
    """The [AMI version](eks.md#pinning-the-ami), such as `1.34.1-20260801`. It pins the driver too.
    Default: the newest, whenever the nodes roll."""
    spot: Annotated[bool, default(False)]
    """Use Spot capacity."""
    capacity_reservation_id: Annotated[Identifier | None, default(None)]
    """Launch into this reservation. Needs one instance type, and `subnet_ids` in its zone."""
    capacity_block: Annotated[bool, default(False)]
    """The reservation is a Capacity Block."""
    subnet_ids: Annotated[Identifiers | None, default(None)]
    """The nodes' [subnets](eks.md#subnets). Default: those of the cluster that have a way out, or
    else those of its nodes."""
    node_security_group_id: Annotated[Identifier | None, default(None)]
    """The [security group](eks.md#security-groups) of the cluster's other nodes. Default: gpufleet
    finds it when it creates the pool."""
    security_group_ids: Annotated[Identifiers | None, default(None)]
    """More security groups for the nodes."""
    efa_on_primary: Annotated[bool, default(False)]
    """The primary interface is an EFA device too, for [custom networking](training.md#efa)."""
    node_role_arn: Annotated[Identifier | None, default(None)]
    """The nodes' IAM role. Default: a new role with the worker, image pull and CNI policies."""
    attach_cni_policy: Annotated[bool, default(True)]
    """Give the new role the IPv4 CNI policy. Turn it off if the CNI has its own role."""
    disk_size_gib: Annotated[int, default(200, ge=50)]
    """The encrypted gp3 disk that holds container images."""
    metadata_hop_limit: Annotated[int, default(1, ge=1, le=64)]
    """IMDSv2's hop limit. 2 lets pods use the node's role."""
    tags: Annotated[Mapping[str, Identifier], default({})]
    """AWS [tags](eks.md#tags) for all that the pool creates. A change to them rolls no node."""
    node_repair: Annotated[bool | None, default(None)]
    """Have EKS [repair nodes](eks.md#node-repair) that fail. Default: off for a new group, while a
    deployed group keeps its setting."""
    update_strategy: Annotated[Literal["default", "minimal"] | None, default(None)]
    """`minimal` stops an old node before it starts a new one. Default: `minimal` on a reservation,
    and otherwise EKS starts new nodes first."""
    max_unavailable: Annotated[NodeCount | None, default(None)]
    """How many nodes an update replaces at once, such as `2` or `25%`. Default: 1."""
    force_update: Annotated[bool, default(False)]
    """Go on with an update when a node does not drain in 15 minutes, instead of failing."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU of an instance type that gpufleet does not know."""
    gpu_count: Annotated[int | None, default(None, ge=1)]
    """The number of GPUs on an instance type that gpufleet does not know. Default: 1."""
    architecture: Annotated[Literal["x86_64", "arm64"] | None, default(None)]
    """The CPU of an instance type that gpufleet does not know. Default: read from its name."""


class EksGpuNodePoolArgs(EksPoolSettings, EksClusterArgs, total=False):
    pass


def describe(
    name: str, args: EksPoolSettings, problems: Problems
) -> tuple[Pool, list[Instance], tuple[int, ...]]:
    """The pool, its instance types, and the network cards that get an EFA device."""
    instances = resolve_instances(
        args["instance_types"],
        problems,
        gpu=cast(Gpu | None, args["gpu"]),
        gpu_count=args["gpu_count"],
        architecture=args["architecture"],
    )
    _check_reservation(args, problems)
    _check_pin(args, problems)
    check_node_settings(args, args["instance_types"], problems)
    cards = efa.cards_of(args, args["instance_types"], problems) if instances else ()
    if args["efa"]:
        efa.check_one_subnet(args["subnet_ids"], problems)
    if args["efa_on_primary"] and not (args["efa"] and 0 in (cards or [0])):
        message = "It needs efa, with a device on card 0."
        problems.add("efa_on_primary", message, "Set efa too, or remove efa_on_primary.")
    group = args["node_security_group_id"]
    if isinstance(group, str) and not re.fullmatch(r"sg-[0-9a-z]+", group):
        message = f"{group!r} is not a security group's ID."
        problems.add("node_security_group_id", message, "Give one such as sg-0123abcd.")
    gpus = [instance.gpu for instance in instances]
    pool = described_pool(
        name,
        f"eks-{args['image']}",
        args,
        problems,
        gpu=gpus,
        machine_types=[*dict.fromkeys(args["instance_types"])],
        max_size=max_size_of(args),
        gpu_count=min((instance.gpu_count for instance in instances), default=None),
        taints=with_gpu_taint(args["taints"]),
        efa_count=len(cards) or None,
        image_driver_branch=driver_branch_of(args, args["release_version"]),
    )
    # With this label the autoscaler waits for a new node's nvidia.com/gpu, and adds no more nodes
    # meanwhile. If that resource never comes, it counts the node as broken.
    if gpus and pool.offers_gpu_resource:
        accelerator = {AWS_ACCELERATOR: f"nvidia-{gpus[0].name.lower()}"}
        own: dict[str, Any] = {"labels": {**accelerator, **args["labels"]}, "accept": pool.accept}
        pool = Pool(**pool.description | own)
    _check_api_limits(pool, problems)
    return pool, instances, cards


def check_release(image: str, release: object, problems: Problems) -> None:
    pattern, example = _RELEASES[image]
    if not re.fullmatch(pattern, str(release)):
        message = f"{release!r} is not an AMI version of {image}, as EKS names them."
        problems.add("release_version", message, f"Give all of it, as in {example}.")


def _check_pin(args: EksPoolSettings, problems: Problems) -> None:
    release = args["release_version"]
    if release is not None and args["ami_id"] is not None:
        message = "A custom AMI has no version, and its ID pins it already."
        problems.add("release_version", message, "Remove release_version or ami_id.")
    elif isinstance(release, str):
        check_release(args["image"], release, problems)


def _check_reservation(args: EksPoolSettings, problems: Problems) -> None:
    key = "capacity_reservation_id"
    if args["capacity_reservation_id"] is None:
        if args["capacity_block"]:
            problems.add(key, "capacity_block needs the block's reservation.", f"Set {key}.")
        return
    if args["capacity_block"] and args["placement_group"] is not None:
        message = "EC2 places the instances of a Capacity Block itself."
        problems.add("placement_group", message, "Remove placement_group.")
    if args["spot"]:
        problems.add("spot", "Spot instances cannot use a reservation.", f"Remove spot or {key}.")
    if len(args["instance_types"]) > 1:
        message = "A reservation is for one instance type."
        problems.add("instance_types", message, "List only the reserved type.")
    if args["subnet_ids"] is None and not args["efa"]:
        message = "A reservation is in one zone, and the cluster's subnets span several."
        problems.add("subnet_ids", message, "Give a subnet in the reservation's zone.")


def _check_api_limits(pool: Pool, problems: Problems) -> None:
    for key, value in pool.labels.items():
        if not value:
            problems.add("labels", f"EKS refuses the empty value of {key}.", "Give it a value.")
        if key.startswith(("eks.amazonaws.com/", "kubernetes.io/")):
            problems.add("labels", f"EKS reserves the label {key}.", "Use another prefix.")
    for setting, keys in (("labels", [*pool.labels]), ("taints", [t.key for t in pool.taints])):
        for key in keys:
            if len(key) > _MAX_KEY_LENGTH:
                fix = f"Shorten it to {_MAX_KEY_LENGTH} characters, prefix included."
                problems.add(setting, f"EKS refuses a key as long as {key}.", fix)
    if len(pool.taints) > _MAX_TAINTS:
        problems.add("taints", f"EKS allows {_MAX_TAINTS} taints.", "Remove some.")
