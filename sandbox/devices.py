"""Offers a node's devices to the scheduler, as a DRA driver would."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet.core.kube.objects import RESOURCE_SLICES, manifest
from gpufleet.core.pools.claims import GPU_CLASS
from sandbox.api import Api

_GROUP = "resource.k8s.io/v1"


def publish(
    api: Api, node: str, devices: Sequence[Mapping[str, Any]], *, driver: str, class_name: str
) -> None:
    if not api.get(f"/apis/{_GROUP}/deviceclasses/{class_name}"):
        selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
        device_class = manifest(_GROUP, "DeviceClass", class_name, spec={"selectors": [selector]})
        api.request("POST", f"/apis/{_GROUP}/deviceclasses", device_class)
    withdraw(api, node, driver)
    spec = {
        "driver": driver,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": devices,
    }
    api.request(
        "POST", RESOURCE_SLICES, manifest(_GROUP, "ResourceSlice", f"{node}-{driver}", spec=spec)
    )


def withdraw(api: Api, node: str, driver: str) -> None:
    api.request("DELETE", f"{RESOURCE_SLICES}/{node}-{driver}")


def publish_gpus(api: Api, node: str, count: int) -> None:
    gpus = [{"name": f"gpu-{n}", "attributes": {"type": {"string": "gpu"}}} for n in range(count)]
    publish(api, node, gpus, driver=GPU_CLASS, class_name=GPU_CLASS)
