"""The settings that a node group and a Karpenter pool share, because both start EC2 nodes."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from gpufleet.arguments.pools import PoolComponentSettings
from gpufleet.arguments.types import Identifier
from gpufleet.arguments.validation import default
from gpufleet.core.catalog.aws_devices import WITHOUT_NVME
from gpufleet.core.catalog.aws_instances import INSTANCES
from gpufleet.core.findings import Problems
from gpufleet.eks import user_data

_FIRST_AL2023_WITH_595 = "20260917"


class Ec2NodeSettings(PoolComponentSettings, total=False):
    image: Annotated[Literal["al2023", "bottlerocket"], default("al2023")]
    """The family of the NVIDIA image: `al2023` or `bottlerocket`."""
    ami_id: Annotated[Identifier | None, default(None)]
    """[Your own AMI](eks.md#your-own-ami-or-a-new-instance-type), built from the AL2023 NVIDIA
    image."""
    image_driver_branch: Annotated[int | None, default(None, ge=100, le=999)]
    """A newer driver branch that the image has besides 580, such as 595."""
    efa: Annotated[bool, default(False)]
    """Gives the nodes all their [EFA devices](training.md#efa). Needs one type and one zone."""
    efa_cards: Annotated[
        Sequence[Annotated[int, Field(ge=0, le=255)]] | None, default(None, min_length=1)
    ]
    """The network cards that get an EFA device, for a type that gpufleet does not know."""
    placement_group: Annotated[Identifier | None, default(None)]
    """An existing placement group's name. Default: with `efa` and no reservation, a new one."""
    local_nvme: Annotated[bool, default(False)]
    """Keeps images, logs and `emptyDir` volumes on the instance's own disks, as one RAID 0."""
    user_data: Annotated[Identifier | None, default(None)]
    """[More user data](eks.md#disks-and-user-data): a script, a NodeConfig, or TOML for
    Bottlerocket."""
    kms_key_arn: Annotated[Identifier | None, default(None)]
    """The [KMS key](eks.md#disks-and-user-data) that encrypts the EBS disks. Default: the account's
    default key for EBS."""


def check_node_settings(args: Ec2NodeSettings, types: Sequence[str], problems: Problems) -> None:
    """:param types: Instance types, or whole families."""
    if args["ami_id"] is not None and args["image"] != "al2023":
        message = "gpufleet can start a custom AMI only if it is based on AL2023."
        problems.add("ami_id", message, "Remove image or ami_id.")
    if isinstance(ami := args["ami_id"], str) and not re.fullmatch(r"ami-[0-9a-z]+", ami):
        problems.add("ami_id", f"{ami!r} is not an AMI's ID.", "Give one such as ami-0123abcd.")
    if isinstance(key := args["kms_key_arn"], str) and not key.startswith("arn:"):
        fix = "Give the key's whole ARN, not its ID or its alias."
        problems.add("kms_key_arn", f"{key!r} is not an ARN.", fix)
    for name in types if args["local_nvme"] else ():
        if f"{name}.".startswith(WITHOUT_NVME):
            fix = "Remove local_nvme, or use another type."
            problems.add("local_nvme", f"{name} has no local disk.", fix)
    if isinstance(args["user_data"], str):
        user_data.check(args["image"], args["user_data"], problems)


def driver_branch_of(args: Ec2NodeSettings, release: object) -> int | None:
    """Returns the newer driver branch that the image has, if any. `release` is the AMI version,
    which for AL2023 ends in its date."""
    date = release[-len(_FIRST_AL2023_WITH_595) :] if isinstance(release, str) else ""
    has_595 = args["image"] == "al2023" and date >= _FIRST_AL2023_WITH_595
    return args["image_driver_branch"] or (595 if has_595 else None)


def types_in(given: Sequence[str]) -> list[str]:
    """The instance types in a list that may name whole families. An unknown name is kept."""
    families = ([it for it in INSTANCES if it.startswith(f"{name}.")] or [name] for name in given)
    return [name for family in families for name in family]
