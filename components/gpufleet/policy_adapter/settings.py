"""The arguments of GpuPolicyAdapter."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from typing_extensions import TypedDict

from gpufleet.arguments.pools import PoolSettings
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.base.target import ClusterArgs
from gpufleet.gpu_operator.settings import GpuOperatorSettings


@strict_keys
class Images(TypedDict, total=False):
    driver: str
    driver_manager: str
    dcgm: str
    dcgm_exporter: str
    device_plugin: str
    gfd: str
    init_container: str
    toolkit: str
    validator: str
    mig_manager: str


@strict_keys
class AdapterSettings(TypedDict, total=False):
    kubernetes_provider: Annotated[
        Literal["k3s", "rke2", "rke", "none", "auto"] | None, default(None)
    ]
    """`k3s`, `rke2`, `rke`, `none`, or the default, `auto`, which reads the cluster's Nodes."""
    container_runtime: Annotated[
        Literal["containerd", "crio", "docker", "auto"] | None, default(None)
    ]
    """`containerd`, `crio`, `docker`, or the default, `auto`."""
    images: Annotated[Images, default({})]
    """Whole references, for `driver`, `driver_manager`, `dcgm`, `dcgm_exporter`, `device_plugin`,
    `gfd`, `init_container`, `toolkit`, `validator` and `mig_manager`."""
    template: Annotated[Mapping[str, Any], default({})]
    """Part of a ClusterPolicy's spec. It overrides the derived values, and is then checked."""
    pools: Annotated[Mapping[str, PoolSettings], default({})]
    """`Pool` arguments, without the platform, by name. Default: one pool of every GPU node."""


class GpuPolicyAdapterArgs(AdapterSettings, GpuOperatorSettings, ClusterArgs, total=False):
    manifest: Annotated[Mapping[str, Any] | str | None, default(None)]
    """An Opni GpuPolicyAdapter object, or its YAML. The other arguments override it."""
