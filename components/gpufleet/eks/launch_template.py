"""The inputs of a node group's launch template."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

import pulumi

from gpufleet.core.pools.pool import Pool
from gpufleet.eks import tags, user_data
from gpufleet.eks.boot import user_data_input
from gpufleet.eks.cluster import Cluster
from gpufleet.eks.efa import EfaNetwork, interfaces
from gpufleet.eks.security_groups import SecurityGroups
from gpufleet.eks.settings import EksPoolSettings


def template_inputs(
    subject: str, args: EksPoolSettings, pool: Pool, cluster: pulumi.Output[Cluster]
) -> dict[str, Any]:
    """Returns the launch template's inputs, except for those that `network_inputs` returns."""
    inputs: dict[str, Any] = {
        "block_device_mappings": _disks(args, pool),
        "metadata_options": {
            "http_endpoint": "enabled",
            "http_tokens": "required",
            "http_put_response_hop_limit": args["metadata_hop_limit"],
        },
        # A node group's own tags do not reach its instances.
        "tag_specifications": [
            {"resource_type": kind, "tags": tags.of_instances(pool.name, args["tags"])}
            for kind in ("instance", "volume")
        ],
        "tags": args["tags"] or None,
        "image_id": args["ami_id"],
    }
    if args["capacity_reservation_id"] is not None:
        target = {"capacity_reservation_id": args["capacity_reservation_id"]}
        inputs["capacity_reservation_specification"] = {"capacity_reservation_target": target}
    if args["capacity_block"]:
        inputs["instance_market_options"] = {"market_type": "capacity-block"}
        inputs["instance_type"] = args["instance_types"][0]
    spec = None if args["ami_id"] is None else cluster.apply(partial(user_data.joining, pool))
    text = user_data_input(subject, args, local_nvme=args["local_nvme"], spec=spec)
    if text is not None:
        inputs["user_data"] = text.apply(lambda known: base64.b64encode(known.encode()).decode())
    return inputs


def network_inputs(
    args: EksPoolSettings,
    security: SecurityGroups,
    efa: EfaNetwork | None,
    cards: Sequence[int],
) -> dict[str, Any]:
    placement_group = efa.placement_group if efa else args["placement_group"]
    placement = {} if placement_group is None else {"placement": {"group_name": placement_group}}
    if efa is None and args["security_group_ids"] is None:
        # EKS gives its primary group to the nodes of a template that lists none.
        return {**placement, "vpc_security_group_ids": security.joined.apply(lambda it: it or None)}
    groups = pulumi.Output.all(
        security.shared,
        args["security_group_ids"],
        efa.security_group.id if efa else None,
    ).apply(_flattened)
    if efa is None:
        return {**placement, "vpc_security_group_ids": groups}
    # EC2 refuses groups for the whole instance beside a list of interfaces.
    described = [
        {
            "network_card_index": interface.card,
            "device_index": interface.device,
            "interface_type": interface.type,
            "security_groups": groups,
            "delete_on_termination": "true",
        }
        for interface in interfaces(cards, args["efa_on_primary"])
    ]
    return {**placement, "network_interfaces": described}


def _disks(args: EksPoolSettings, pool: Pool) -> list[dict[str, Any]]:
    disk: dict[str, Any] = {
        "encrypted": "true",
        "volume_type": "gp3",
        "delete_on_termination": "true",
        **({} if args["kms_key_arn"] is None else {"kms_key_id": args["kms_key_arn"]}),
    }
    images = {**disk, "volume_size": args["disk_size_gib"]}
    disks = {"/dev/xvda": images}
    if pool.system.has_data_disk:
        disks = {"/dev/xvda": disk, "/dev/xvdb": images}
    return [{"device_name": path, "ebs": ebs} for path, ebs in disks.items()]


def _flattened(groups: list[Any]) -> list[str]:
    lists = ([given] if isinstance(given, str) else given or [] for given in groups)
    return list(dict.fromkeys(group for given in lists for group in given if group))
