"""The operator on OpenShift, for worker pools on IBM Cloud or for nodes made elsewhere."""

from functools import partial
from typing import Annotated, Any

from gpufleet import IbmGpuWorkerPool
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.base.errors import refusal
from gpufleet.ibm.settings import IbmClusterArgs, IbmPoolSettings
from stacks import common, fleet


@strict_keys
class Config(fleet.FleetConfig, total=False):
    ibm: Annotated[IbmClusterArgs | None, default(None)]
    pools: common.OptionalPools[IbmPoolSettings]


def main() -> None:
    config = common.read_config(Config)
    if config["pools"] and not config["ibm"]:
        message = "The worker pools in pools need their cluster."
        raise refusal(common.subject(), "ibm", message, "Set ibm.cluster_name and ibm.vpc_id.")
    cluster: dict[str, Any] = dict(config["ibm"] or {})
    pools = {
        name: partial(IbmGpuWorkerPool, name, **cluster, **settings)
        for name, settings in config["pools"].items()
    }
    fleet.deploy(config, pools, "openshift")
