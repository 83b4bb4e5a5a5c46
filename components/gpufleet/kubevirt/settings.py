"""The arguments of KubevirtPassthrough."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Required

from typing_extensions import TypedDict

from gpufleet.arguments.secrets import VgpuLicense
from gpufleet.arguments.types import ObjectName
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.base.component import Members
from gpufleet.base.target import ClusterArgs


@strict_keys
class KubevirtSettings(TypedDict, total=False):
    kubevirt_version: Required[str]
    """The version that the cluster runs, such as `v1.9.0`. It decides the feature gates."""
    kubevirt_name: Annotated[ObjectName, default("kubevirt")]
    """The name of the KubeVirt resource."""
    namespace: Annotated[ObjectName, default("kubevirt")]
    """The namespace of the KubeVirt resource."""
    resource_names: Annotated[Mapping[str, str], default({})]
    """Resource names by PCI ID, for cards that gpufleet does not know, or that your device plugin
    names differently."""
    disable_mdev_configuration: Annotated[bool, default(True)]
    """Stop KubeVirt from managing mediated devices, as NVIDIA's operator expects."""
    vgpu_license: Annotated[VgpuLicense | None, default(None)]
    """The [licence](#vgpulicense) for vGPU VMs. Their snippets attach it as a disk."""
    vm_namespace: Annotated[ObjectName, default("default")]
    """The existing namespace of those VMs, where the licence's Secret goes."""
    waive: Annotated[Sequence[str], default([])]
    """Names of [rules](rules.md) to skip, among those that this component reports."""


class KubevirtPassthroughArgs(KubevirtSettings, ClusterArgs, total=False):
    pools: Required[Members]
    """All the cluster's passthrough and vGPU pools. Container pools among them are ignored."""
