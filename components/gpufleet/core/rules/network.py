"""A pool's fast network reaches the pods that ask for it."""

from collections.abc import Iterator

from gpufleet.core.chart.variables import TRUE, may_be
from gpufleet.core.rules.base import Violation, set_value, warning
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
