"""EKS clusters and their VPCs, as terraform-aws-eks, pulumi-eks and eksctl make them.

Each thing is a row of the values that EC2's filters of the same names would see.
"""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Self

from gpufleet.core.values import merge
from gpufleet.testing import clouds as simulated
from sandbox.stand_in.server import Properties
from sandbox.tools import SandboxError

_PLAIN = simulated.looked_up(simulated.EKS_CLUSTER, {})["vpcConfig"]
VPC, PRIMARY, SUBNETS = _PLAIN["vpcId"], _PLAIN["clusterSecurityGroupId"], _PLAIN["subnetIds"]
CONTROL_PLANE, NODES = "sg-0c0", "sg-0d0"
INTRA = ["subnet-1a1", "subnet-1b2"]
NAT, INTERNET = "nat-01", "igw-01"
_LISTS = (
    "getInstances",
    "getNetworkInterfaces",
    "getRouteTables",
    "getSecurityGroups",
    "getSubnets",
)

Row = dict[str, list[str]]


@dataclass
class EksCluster:
    """A plain cluster in private subnets, with no node yet. The methods change it."""

    name: str = "prod"
    described: Properties = field(default_factory=dict)
    """What its description has besides that of any stand-in cluster."""
    addons: set[str] = field(default_factory=lambda: {"vpc-cni", "kube-proxy", "coredns"})
    has_registry_endpoint: bool = False
    denied: set[str] = field(default_factory=set)
    """The look-ups, such as `getInstances`, that the login may not make."""
    rows: dict[str, dict[str, Row]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.add_group(PRIMARY, admits=[PRIMARY])
        self._add("getRouteTables", "rtb-main", {"association.main": ["true"]})
        self.add_subnets(SUBNETS, NAT)
        own = {"group-id": [PRIMARY], "description": [f"Amazon EKS {self.name}"]}
        self._add("getNetworkInterfaces", "eni-0", own)

    def add_group(
        self,
        id_: str,
        admits: list[str],
        *,
        is_tagged: bool = True,
        name: str = "",
        vpc: str = VPC,
    ) -> Self:
        tags = [f"kubernetes.io/cluster/{self.name}"] * is_tagged
        row = {"tag-key": tags, "ip-permission.group-id": admits, "group-name": [name or id_]}
        return self._add("getSecurityGroups", id_, {**row, "vpc-id": [vpc]})

    def add_node(self, *groups: str, type_: str = "m6g.large", subnet: str = SUBNETS[0]) -> Self:
        row = {"instance.group-id": [*groups], "instance-type": [type_], "subnet-id": [subnet]}
        id_ = f"i-{len(self.rows.get('getInstances', ()))}"
        return self._add(
            "getInstances", id_, {**row, "tag-key": [f"kubernetes.io/cluster/{self.name}"]}
        )

    def add_subnets(self, ids: list[str], gateway: str | None, gives_address: bool = False) -> Self:
        """:param gateway: Without one, they are left to the main table, which has no route out."""
        for id_ in ids:
            self._add("getSubnets", id_, {"map-public-ip-on-launch": ["true"] * gives_address})
            self.rows["getRouteTables"].pop(f"rtb-{id_}", None)
            if gateway:
                route = {"route.destination-cidr-block": ["0.0.0.0/0"], "gateway": [gateway]}
                self._add("getRouteTables", f"rtb-{id_}", {"association.subnet-id": [id_], **route})
        return self

    def with_vpc_config(self, **fields: object) -> Self:
        self.described = merge(self.described, {"vpcConfig": fields})
        return self

    def with_intra_subnets(self) -> Self:
        """As with `control_plane_subnet_ids`: the cluster lists only subnets that have no route."""
        return self.add_subnets(INTRA, None).with_vpc_config(subnetIds=INTRA)

    def with_private_endpoint(self) -> Self:
        return self.with_vpc_config(endpointPrivateAccess=True, endpointPublicAccess=False)

    def with_fargate_pod(self) -> Self:
        return self._add("getNetworkInterfaces", "eni-1", {"group-id": [PRIMARY]})

    def with_auto_mode(self) -> Self:
        self.described["computeConfigs"], self.addons = [{"enabled": True}], set()
        return self

    def answer(self, token: str, args: Properties, usual: Properties) -> Properties:
        """Answers a look-up, given what any other stand-in cluster would say."""
        function = token.rpartition(":")[2]
        if function in self.denied:
            raise SandboxError(f"api error UnauthorizedOperation: You may not call {function}.")
        match function:
            case "getCluster":
                return merge(usual, self.described)
            case _ if function in _LISTS:
                rows = self.rows.get(function, {}).items()
                return {"ids": [id_ for id_, row in rows if _passes(row, args["filters"])]}
            case "getRouteTable":
                gateways = self.rows["getRouteTables"][args["routeTableId"]].get("gateway", ())
                keys = {NAT: "natGatewayId", INTERNET: "gatewayId"}
                return {"routes": [{"cidrBlock": "0.0.0.0/0", keys[it]: it} for it in gateways]}
            case "getSubnet" if row := self.rows["getSubnets"].get(args["id"]):
                return {**usual, "mapPublicIpOnLaunch": bool(row["map-public-ip-on-launch"])}
            case "getVpcEndpoint" if self.has_registry_endpoint:
                return {"id": "vpce-01"}
            case "getAddon" if args["addonName"] in self.addons:
                return {"addonName": args["addonName"]}
            case "getAddon" | "getVpcEndpoint":
                raise SandboxError("reading it: couldn't find resource")
        return usual

    def _add(self, function: str, id_: str, row: Row) -> Self:
        self.rows.setdefault(function, {})[id_] = {"vpc-id": [VPC], **row}
        return self


def _passes(row: Row, filters: list[Properties]) -> bool:
    return all(
        any(
            fnmatchcase(value, wanted)
            for value in row.get(it["name"], ())
            for wanted in it["values"]
        )
        for it in filters
    )


def _with_node_group(name: str, group: str, nodes: int) -> EksCluster:
    cluster = EksCluster(name).with_vpc_config(securityGroupIds=[CONTROL_PLANE])
    cluster.add_group(CONTROL_PLANE, admits=[NODES], is_tagged=False)
    cluster.add_group(NODES, admits=[NODES, CONTROL_PLANE], name=group)
    for _ in range(nodes):
        cluster.add_node(NODES)
    return cluster


def terraform_aws_eks(nodes: int = 2, name: str = "prod") -> EksCluster:
    """The module's nodes have its own group, and not the primary one. Its endpoint is private."""
    return _with_node_group(name, f"{name}-node-20260101", nodes).with_private_endpoint()


def pulumi_eks(nodes: int = 2) -> EksCluster:
    """`nodes` are those of its default group. A ManagedNodeGroup's have the primary group."""
    cluster = _with_node_group("prod", "prod-nodeSecurityGroup-1a2b3c4", nodes)
    cluster.described["accessConfigs"] = [{"authenticationMode": "CONFIG_MAP"}]
    return cluster


def eksctl() -> EksCluster:
    """Its self-managed nodes share a group without the tag, which is open to the primary one."""
    own = "sg-0e0"
    cluster = EksCluster().with_vpc_config(securityGroupIds=[CONTROL_PLANE])
    cluster.add_group(PRIMARY, admits=[PRIMARY, NODES])
    cluster.add_group(CONTROL_PLANE, admits=[own], is_tagged=False)
    cluster.add_group(NODES, admits=[NODES, PRIMARY], is_tagged=False)
    return cluster.add_group(own, admits=[CONTROL_PLANE]).add_node(own, NODES)
