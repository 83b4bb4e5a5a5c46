"""What the pools need to know about their EKS cluster."""

from dataclasses import dataclass
from typing import Self

import pulumi_aws as aws

_ANYWHERE = "0.0.0.0/0"


@dataclass(frozen=True)
class Cluster:
    name: str
    version: str | None
    partition: str
    region: str
    endpoint: str
    authority: str
    service_cidr: str
    vpc_id: str
    security_group_id: str
    subnet_ids: list[str]
    other_security_group_ids: list[str]
    """The control plane's groups besides the primary one."""
    has_private_endpoint: bool
    public_ranges: list[str] | None
    """The addresses that the public endpoint admits. Empty if it is off, and None if it is open."""
    has_only_aws_auth: bool
    is_auto_mode: bool

    @classmethod
    def of(cls, name: str, found: aws.eks.GetClusterResult) -> Self:
        """Reads a look-up's answer. Any field may be missing from it, as under a user's mocks."""
        _, partition, _, region, *_ = (found.arn or "arn:aws:eks:").split(":")
        authority = next(iter(found.certificate_authorities or ()), None)
        network = next(iter(found.kubernetes_network_configs or ()), None)
        vpc = found.vpc_config
        ranges = [*(vpc.public_access_cidrs or [_ANYWHERE])] if vpc else [_ANYWHERE]
        if vpc and vpc.endpoint_public_access is False:
            ranges = []
        modes = [it.authentication_mode for it in found.access_configs or ()]
        return cls(
            name=found.name or name,
            version=found.version,
            partition=partition,
            region=region,
            endpoint=found.endpoint or f"https://{name}.invalid",
            authority=authority.data if authority else "",
            service_cidr=network.service_ipv6_cidr or network.service_ipv4_cidr if network else "",
            vpc_id=vpc.vpc_id if vpc else "",
            security_group_id=vpc.cluster_security_group_id if vpc else "",
            subnet_ids=[*(vpc.subnet_ids or ())] if vpc else [],
            other_security_group_ids=[*(vpc.security_group_ids or ())] if vpc else [],
            has_private_endpoint=bool(vpc and vpc.endpoint_private_access),
            public_ranges=None if _ANYWHERE in ranges else ranges,
            has_only_aws_auth="CONFIG_MAP" in modes,
            is_auto_mode=any(it.enabled for it in found.compute_configs or ()),
        )
