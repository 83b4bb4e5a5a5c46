"""A pool's fast network reaches the pods that ask for it."""

from collections.abc import Iterator

from gpufleet.core.chart.variables import TRUE, may_be
from gpufleet.core.findings import Severity
from gpufleet.core.rules.base import Violation, set_value, warning
from gpufleet.core.rules.component_warnings import listed_rule
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.rules.variable_conflicts import with_variable


@warning("efa-given-to-every-pod")
def efa_given_to_every_pod(subject: Subject, site: Site) -> Iterator[Violation]:
    """With `MOFED_ENABLED`, NVIDIA's device plugin puts every RDMA device in every GPU pod,
    whatever the EFA plugin has allotted. The operator sets it when GPUDirect Storage is on.

    Fix: Turn both off, unless each pod takes a whole node.
    """
    values = subject.values
    if not (site.pool.efa_count and site.operand("device-plugin")):
        return
    message = f"Every GPU pod on {site} would get all the node's EFA devices."
    if values.on("gds.enabled"):
        yield set_value("gds.enabled", False, message)
    elif may_be(values, "devicePlugin", "MOFED_ENABLED", TRUE):
        yield with_variable(values, "devicePlugin", "MOFED_ENABLED", "false", message)


EFA_MISSING = listed_rule(
    "efa-missing",
    "The pool can have several nodes with 8 GPUs each, and has no EFA. NCCL then sends its traffic "
    "between nodes over TCP, which uses a small part of their bandwidth.",
    "Set `efa`. Waive this rule if no job spans nodes, or if a transform adds the interfaces.",
    pools=True,
)
RDMA_MISSING = listed_rule(
    "rdma-missing",
    "The pool can have several A3 Ultra or A4 nodes, and does not use their RDMA interfaces. NCCL "
    "then sends its traffic between nodes over TCP, which uses a small part of their bandwidth.",
    "Set `rdma`. Waive this rule if no job spans nodes, or if a transform adds the networks.",
    pools=True,
)
EFA_SUBNET_IS_PUBLIC = listed_rule(
    "efa-subnet-is-public",
    "EC2 gives no public address to an instance with several interfaces. In a subnet that relies "
    "on such addresses, an EFA node reaches neither the registries nor a public cluster endpoint.",
    "Use a private subnet with a NAT gateway. Waive this rule if VPC endpoints serve the nodes.",
    severity=Severity.ERROR,
    pools=True,
)
EFA_GROUP_IN_USE = listed_rule(
    "efa-group-in-use",
    "An edit deletes the security group or the placement group that a Karpenter pool got for EFA. "
    "Karpenter keeps the running nodes in them, and EC2 cannot delete a group that is in use, so "
    "the update would fail at its end. A pool that has no node is not refused.",
    "Add a second pool with the new settings, and move the work there. Edit or remove this one "
    "once it has no node.",
    severity=Severity.ERROR,
    pools=True,
)
CLUSTER_LACKS_DRANET = listed_rule(
    "cluster-lacks-dranet",
    "GKE gives pods their RDMA interfaces through managed DRANET, which needs Dataplane V2 and "
    "version 1.34.1-gke.1829001 or newer.",
    "Upgrade the cluster. Dataplane V2 is chosen when a cluster is created.",
    severity=Severity.ERROR,
    pools=True,
)
