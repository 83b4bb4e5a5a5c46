"""Which changes disturb an EKS node group. The tests compare this with Terraform's plans."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pulumi

from gpufleet.core.deployed.state import Deployed
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.impact import (
    NEW_NODES,
    Effect,
    Impact,
    Watched,
    has_other_members,
    node_settings,
    watched_nodes,
)
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import lookup
from gpufleet.eks.login import NODE_GROUP
from gpufleet.eks.settings import EksGpuNodePoolArgs
from gpufleet.eks.user_data import cleaned
from gpufleet.engine.secrets import concealed

ROLE, TEMPLATE = "aws:iam/role:Role", "aws:ec2/launchTemplate:LaunchTemplate"
CUSTOM = "CUSTOM"
"""The AMI type that EKS reports for a group with `ami_id`."""
HAS_GROUPS = "has_security_groups"
_OWN_ROLE = "its own"
_NEWEST_AMI = "The nodes also move to the newest AMI, which can bring a new driver"
_OTHER_AMI = "The new AMI can bring a new driver"
_MUST_BE_EMPTY = "A group on a Capacity Block must be empty first, so scale it down to no node"


def watched(
    args: EksGpuNodePoolArgs,
    pool: Pool,
    ami_type: str,
    capacity_type: str,
    shared_groups: Any,
    efa_cards: Sequence[int],
) -> Iterator[Watched]:
    def replaces(key: str, value: Any, cause: str = "") -> Watched:
        return Watched(key, value, Effect.REPLACES_POOL, cause or f"`{key}` changed")

    def rolls(key: str, value: Any) -> Watched:
        return Watched(key, value, Effect.ROLLS_NODES, f"`{key}` changed the launch template")

    def given(value: Any, otherwise: Any) -> Any:
        return otherwise if value is None else value

    types = [*pool.machine_types]
    yield replaces("cluster_name", args["cluster_name"])
    yield replaces("capacity_type", capacity_type, "`spot` or `capacity_block` changed")
    yield replaces("ami_type", ami_type, "its `image`, `architecture` or use of `ami_id` changed")
    yield replaces("node_role_arn", given(args["node_role_arn"], _OWN_ROLE))
    if args["capacity_block"]:
        yield rolls("instance_types", types)
    else:
        yield replaces("instance_types", types)._replace(disturbs=has_other_members)
    if not (args["capacity_block"] or args["spot"]):
        cause = "the order of `instance_types` changed, and on demand it is a priority"
        yield replaces("instance_types", types, cause)
    if args["subnet_ids"] is not None:
        subnets = replaces("subnet_ids", args["subnet_ids"])
        yield subnets._replace(disturbs=has_other_members, has_cloud_default=True)
    yield rolls("disk_size_gib", args["disk_size_gib"])
    yield rolls("metadata_hop_limit", args["metadata_hop_limit"])
    yield rolls("capacity_reservation_id", given(args["capacity_reservation_id"], ""))
    groups = rolls("security_group_ids", args["security_group_ids"])
    yield groups._replace(key=HAS_GROUPS, value=groups.value is not None)
    if groups.value is not None:
        yield groups._replace(disturbs=has_other_members, implied=shared_groups)
    yield rolls("efa", [*efa_cards])._replace(former=[])
    for key in ("efa_on_primary", "local_nvme"):
        yield rolls(key, args.get(key))._replace(former=False)
    for key in ("ami_id", "kms_key_arn", "placement_group"):
        yield rolls(key, given(args.get(key), ""))._replace(former="")
    # Encrypted config is recognised by its text, so this must come before that is tidied.
    extra = concealed(args["user_data"])
    tidied = extra.apply(cleaned) if isinstance(extra, pulumi.Output) else cleaned(extra)
    yield rolls("user_data", tidied)._replace(former="")
    if args["ami_id"] is not None:
        # A custom AMI's nodes get these from their user data.
        yield rolls("labels", pool.node_labels)
        yield rolls("taints", sorted(map(str, pool.taints)))
    yield from watched_nodes(pool)


def takes_the_nodes(impacts: Iterable[Impact]) -> bool:
    """Whether the update is certain to roll or replace the group."""
    return any(it.is_certain and it.effect in NEW_NODES for it in impacts)


def explained(impact: Impact, args: EksGpuNodePoolArgs, *, has_other_ami: bool) -> Impact:
    """Adds to a roll what else it does, and what it needs.

    :param has_other_ami: The update changes `release_version` or `ami_id`.
    """
    if impact.effect is not Effect.ROLLS_NODES:
        return impact
    sentences = [impact.cause]
    if args["release_version"] is None and args["ami_id"] is None:
        sentences.append(_NEWEST_AMI)
    elif has_other_ami:
        sentences.append(_OTHER_AMI)
    if args["capacity_block"]:
        sentences.append(_MUST_BE_EMPTY)
    return impact._replace(cause=". ".join(sentences))


def recovered(pool: Deployed) -> dict[str, Any]:
    """Returns the deployed values of what is watched, as far as the children show them."""
    group, template = pool.child(NODE_GROUP, "nodes"), pool.child(TEMPLATE, "template")
    if not (group and template):
        return {}
    disks = sorted(template.get("blockDeviceMappings") or [{}], key=lambda it: it.get("deviceName"))
    reservation = "capacityReservationSpecification.capacityReservationTarget.capacityReservationId"
    is_block = group.get("capacityType") == "CAPACITY_BLOCK"
    return {
        "cluster_name": group.get("clusterName"),
        "capacity_type": group.get("capacityType"),
        "ami_type": group.get("amiType") or CUSTOM,
        "node_role_arn": _OWN_ROLE if pool.child(ROLE, "role") else group.get("nodeRoleArn"),
        "instance_types": [template.get("instanceType")]
        if is_block
        else group.get("instanceTypes"),
        "subnet_ids": group.get("subnetIds"),
        "disk_size_gib": lookup(disks[-1], "ebs.volumeSize"),
        "metadata_hop_limit": lookup(template, "metadataOptions.httpPutResponseHopLimit"),
        "capacity_reservation_id": lookup(template, reservation) or "",
        # The groups themselves are left out, as the template's list has the cluster's own too.
        HAS_GROUPS: None
        if template.get("networkInterfaces")
        else bool(template.get("vpcSecurityGroupIds")),
        **node_settings(
            group.get("labels") or {}, map(Taint.from_object, group.get("taints") or ())
        ),
    }
