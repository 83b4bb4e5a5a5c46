"""What the pools need to know about their EKS cluster."""

from dataclasses import dataclass
from typing import Self

import pulumi_aws as aws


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

    @classmethod
    def of(cls, name: str, found: aws.eks.GetClusterResult) -> Self:
        """Reads a look-up's answer. Any field may be missing from it, as under a user's mocks."""
        _, partition, _, region, *_ = (found.arn or "arn:aws:eks:").split(":")
        authority = next(iter(found.certificate_authorities or ()), None)
        network = next(iter(found.kubernetes_network_configs or ()), None)
        vpc = found.vpc_config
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
        )
