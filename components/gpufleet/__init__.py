"""Pulumi components that provision GPU nodes and deploy the NVIDIA GPU Operator for them."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpufleet.aks import AksGpuNodePool as AksGpuNodePool
    from gpufleet.arguments.pools import Pool as Pool
    from gpufleet.claudie import ClaudieGpuCluster as ClaudieGpuCluster
    from gpufleet.core.catalog.gpus import Architecture as Architecture
    from gpufleet.core.catalog.gpus import Gpu as Gpu
    from gpufleet.core.findings import Finding as Finding
    from gpufleet.core.findings import Refused as Refused
    from gpufleet.device_plugin.component import DevicePluginRelease as DevicePluginRelease
    from gpufleet.eks import EksGpuNodePool as EksGpuNodePool
    from gpufleet.eks.autoscaler import EksClusterAutoscaler as EksClusterAutoscaler
    from gpufleet.gcp import GcpSpotGpuPool as GcpSpotGpuPool
    from gpufleet.gpu_operator.component import GpuOperatorRelease as GpuOperatorRelease
    from gpufleet.ibm import IbmGpuWorkerPool as IbmGpuWorkerPool
    from gpufleet.karpenter import KarpenterGpuNodePool as KarpenterGpuNodePool
    from gpufleet.kubevirt import KubevirtPassthrough as KubevirtPassthrough
    from gpufleet.migration import GpuOsMigration as GpuOsMigration
    from gpufleet.policy_adapter.component import GpuPolicyAdapter as GpuPolicyAdapter
    from gpufleet.quotas.component import GpuQuotas as GpuQuotas
    from gpufleet.talos import TalosGpuPatches as TalosGpuPatches

# Imported on first use, so that a program loads only the SDKs it needs and the CLI loads none.
_MODULE_OF = {
    "AksGpuNodePool": "aks",
    "Architecture": "core.catalog.gpus",
    "ClaudieGpuCluster": "claudie",
    "DevicePluginRelease": "device_plugin",
    "EksClusterAutoscaler": "eks.autoscaler",
    "EksGpuNodePool": "eks",
    "Finding": "core.findings",
    "GcpSpotGpuPool": "gcp",
    "Gpu": "core.catalog.gpus",
    "GpuOperatorRelease": "gpu_operator",
    "GpuOsMigration": "migration",
    "GpuPolicyAdapter": "policy_adapter",
    "GpuQuotas": "quotas.component",
    "IbmGpuWorkerPool": "ibm",
    "KarpenterGpuNodePool": "karpenter",
    "KubevirtPassthrough": "kubevirt",
    "Pool": "arguments.pools",
    "Refused": "core.findings",
    "TalosGpuPatches": "talos",
}

_SDK_OF = {
    "aks": "pulumi_azure",
    "eks": "pulumi_aws",
    "eks.autoscaler": "pulumi_aws",
    "karpenter": "pulumi_aws",
    "gcp": "pulumi_gcp",
    "ibm": "ibm_cloud_sdk_core",
}

# `import *` leaves out a component whose extra is missing. Naming it says which extra to install.
__all__ = [name for name, at in _MODULE_OF.items() if at not in _SDK_OF or find_spec(_SDK_OF[at])]

# A program may end before it declares any component, and Pulumi then deletes them all.
if "pulumi" in sys.modules and sys.modules["pulumi"].runtime.get_root_resource():
    _run = import_module("gpufleet.engine.run").Run.current()
    import_module("gpufleet.safeguards.removals").verdict_on(_run)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'gpufleet' has no attribute {name!r}")
        return getattr(import_module(f"gpufleet.{_MODULE_OF[name]}"), name)
