"""The operator on OpenShift, for worker pools on IBM Cloud or for nodes made elsewhere."""

from functools import partial
from typing import Annotated, Any

from gpufleet import IbmGpuWorkerPool
from gpufleet.config import OptionalPools, default, read_config, refusal
from gpufleet.ibm.settings import IbmClusterArgs, IbmPoolSettings
from stacks.shared import fleet


class Config(fleet.FleetConfig, total=False):
    ibm: Annotated[IbmClusterArgs | None, default(None)]
    pools: OptionalPools[IbmPoolSettings]


def main() -> None:
    config = read_config(Config)
    if config["pools"] and not config["ibm"]:
        message = "The worker pools in pools need their cluster."
        raise refusal("ibm", message, "Set ibm.cluster_name and ibm.vpc_id.")
    cluster: dict[str, Any] = dict(config["ibm"] or {})
    fleet.deploy(config, config["pools"], partial(IbmGpuWorkerPool, **cluster), "openshift")
