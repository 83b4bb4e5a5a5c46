"""Reports what a cluster of a special kind needs before a pool's nodes can work in it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import pulumi

from gpufleet.cluster.client import Reader
from gpufleet.core import kinds
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.objects import name_of
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in
from gpufleet.eks.cluster import Cluster
from gpufleet.eks.efa import fills_first_card
from gpufleet.eks.repair import Access
from gpufleet.eks.vpc import Vpc
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.reach import read_wanted_cluster

ROLE_ONLY_IN_AWS_AUTH = warning_rule("role-only-in-aws-auth", on=[kinds.EKS])(
    "The cluster admits nodes only through the ConfigMap `aws-auth`, to which EKS adds the pool's "
    "role. A tool that owns that ConfigMap, as pulumi-eks does by default, drops the role when it "
    "next writes it. Every node of the pool then turns NotReady.",
    "Give the cluster the authentication mode `API_AND_CONFIG_MAP`. Or list the pool's "
    "`node_role_arn` wherever the ConfigMap is declared, and waive this rule.",
)
AUTO_MODE_LACKS_ADDONS = error_rule("auto-mode-lacks-addons", on=kinds.ON_EC2)(
    "EKS Auto Mode builds networking and DNS into its own nodes. Any other node needs the VPC CNI "
    "to turn Ready, and kube-proxy and CoreDNS for its pods to reach a service. For a deployed "
    "pool, this is a warning.",
    "Install the add-ons `vpc-cni`, `kube-proxy` and `coredns`.",
)
ENDPOINT_RESTRICTED = warning_rule("endpoint-restricted", on=[kinds.EKS])(
    "The cluster's API server admits only some callers, and a new pool's nodes or the machine "
    "that runs Pulumi may not be among them.",
    "Turn on the cluster's private endpoint, and run Pulumi where the API server can be reached.",
)
EFA_LEAVES_NO_POD_INTERFACE = error_rule("efa-leaves-no-pod-interface", on=kinds.ON_EC2)(
    "With custom networking, the VPC CNI gives pods addresses only from a further interface on "
    "the first network card. On p5 and p5e, the primary interface and an EFA device fill that "
    "card. No pod would start, the operator's included. For a deployed pool, this is a warning.",
    "On a node group, set `efa_on_primary`. Karpenter cannot make such an interface.",
)

_VPC_CNI = "aws-node"
_SYSTEM = "/apis/apps/v1/namespaces/kube-system"
_ADDONS = ("vpc-cni", "kube-proxy", "coredns")


async def check_own_role(case: Case, cluster: pulumi.Output[Cluster]) -> Results:
    if (known := await cluster.future()) and known.has_only_aws_auth:
        message = (
            f"The cluster admits the nodes of pool {case.name!r} only while aws-auth lists their "
            "role. If a tool owns that ConfigMap, as pulumi-eks does, it will drop the role."
        )
        fix = (
            "Set the cluster's authentication mode to API_AND_CONFIG_MAP. Or map the pool's "
            "node_role_arn in that tool (roleMappings in pulumi-eks) to the user "
            "system:node:{{EC2PrivateDNSName}} and the groups system:bootstrappers and "
            "system:nodes, and waive this rule."
        )
        yield ROLE_ONLY_IN_AWS_AUTH.finding("node_role_arn", message, fix)


async def check_endpoint(case: Case, cluster: pulumi.Output[Cluster], access: Access) -> Results:
    if (case.old and case.old.outputs) or not (known := await cluster.future()):
        return
    if known.public_ranges and not known.has_private_endpoint:
        message = (
            f"The cluster has no private endpoint, and its public one admits only "
            f"{listed(known.public_ranges)}. Nodes join only if their public address is in there."
        )
        fix = (
            "Turn on the private endpoint, or check that the list has the NAT gateways' addresses."
        )
        yield ENDPOINT_RESTRICTED.finding("cluster_name", message, fix)
    if case.is_live and known.public_ranges is not None:
        try:
            await read_wanted_cluster(
                case, access.kubeconfig, lambda reader: reader.get("/version")
            )
        except ServiceError as reason:
            place = listed(known.public_ranges) or "inside its VPC"
            message = (
                f"The cluster's API server answers only calls from {place}. The nodes can be "
                f"created from here, but the operator cannot be installed. {reason}"
            )
            fix = "Run Pulumi from there or through a VPN, with a login that the cluster admits."
            yield ENDPOINT_RESTRICTED.finding("cluster_name", message, fix)


async def check_auto_mode(case: Case, cluster: pulumi.Output[Cluster], access: Access) -> Results:
    if not ((vpc := await Vpc.of(case, cluster)) and vpc.cluster.is_auto_mode):
        return
    missing, is_certain = [], True
    for addon in _ADDONS:
        try:
            await vpc.ask("eks", "getAddon", clusterName=vpc.cluster.name, addonName=addon)
        except ServiceError as reason:
            missing.append(addon)
            is_certain &= "couldn't find resource" in str(reason)
    if missing and case.is_live:
        with suppress(ServiceError):
            running = await read_wanted_cluster(case, access.kubeconfig, _self_managed) or ()
            missing, is_certain = [it for it in missing if it not in running], True
    if missing:
        message = (
            f"The cluster uses Auto Mode, and {'lacks' if is_certain else 'may lack'} "
            f"{listed(missing)}. The nodes of pool {case.name!r} cannot work without them."
        )
        fix = (
            "Install them as EKS add-ons. If this program does that, list them in the pool's "
            "depends_on. Waive this rule if something else does their work."
        )
        finding = AUTO_MODE_LACKS_ADDONS.finding("cluster_name", message, fix)
        yield finding.lowered(not is_certain or await _is_lenient(case))


async def check_pod_interface(case: Case, args: Mapping[str, Any], access: Access) -> Results:
    if not (case.is_live and fills_first_card(args)):
        return
    with suppress(ServiceError):
        path = f"{_SYSTEM}/daemonsets/{_VPC_CNI}"
        cni = await read_wanted_cluster(case, access.kubeconfig, lambda reader: reader.get(path))
        containers = mappings_in(lookup(cni, "spec.template.spec.containers"))
        env = {it["name"]: it.get("value") for c in containers for it in mappings_in(c.get("env"))}
        if str(env.get("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG")).lower() == "true":
            message = (
                f"The VPC CNI uses custom networking, and the nodes of pool {case.name!r} have no "
                "room for the interface that it gives to pods."
            )
            is_group = case.kind == kinds.EKS
            fix = f"{'Set' if is_group else 'Use an EksGpuNodePool with'} efa_on_primary=True."
            yield EFA_LEAVES_NO_POD_INTERFACE.finding("efa", message, fix).lowered(
                await _is_lenient(case)
            )


async def _is_lenient(case: Case) -> bool:
    """Whether an error is only a warning, as the pool runs already or the cluster may change."""
    return bool(case.old and case.old.outputs) or await case.may_yet_be_mended()


def _self_managed(reader: Reader) -> Iterable[str]:
    """Returns the add-ons whose work something in the cluster does, whoever installed that."""
    daemonsets = {name_of(it): it for it in reader.items("/apis/apps/v1/daemonsets")}
    has_other_cni = _VPC_CNI not in daemonsets and any(
        "/cni" in str(lookup(volume, "hostPath.path"))
        for it in daemonsets.values()
        for volume in mappings_in(lookup(it, "spec.template.spec.volumes"))
    )
    found = (
        _VPC_CNI in daemonsets or has_other_cni,
        "kube-proxy" in daemonsets or has_other_cni,  # Cilium and Calico can replace it.
        reader.get(f"{_SYSTEM}/deployments/coredns"),
    )
    return [addon for addon, is_there in zip(_ADDONS, found, strict=True) if is_there]
