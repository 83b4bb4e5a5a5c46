"""GKE's managed DRANET, which offers a node's RDMA interfaces to the scheduler."""

from gpufleet.core.values import lookup
from sandbox import devices
from sandbox.api import Api
from sandbox.stand_in.server import Properties

_CLASS, _DRIVER = "mrdma.google.com", "dra.net"
_LABEL = "cloud.google.com/gke-networking-dra-driver"
_INTERFACES = {"a3-ultragpu-8g": 8, "a4-highgpu-8g": 8}


def publish(api: Api, node: str, pool: Properties) -> None:
    """The network profile attaches the interfaces, and the label starts the driver."""
    config = pool["nodeConfig"]
    has_profile = lookup(pool, "networkConfig.acceleratorNetworkProfile") == "auto"
    if not (has_profile and config["labels"].get(_LABEL) == "true"):
        return
    interfaces = [{"name": f"rdma-{n}"} for n in range(_INTERFACES[config["machineType"]])]
    devices.publish(api, node, interfaces, driver=_DRIVER, class_name=_CLASS)


def withdraw(api: Api, node: str) -> None:
    devices.withdraw(api, node, _DRIVER)
