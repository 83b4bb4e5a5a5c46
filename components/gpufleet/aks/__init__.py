from gpufleet.engine.errors import require_extra

require_extra("pulumi_azure", "azure", "AksGpuNodePool")

from gpufleet.aks.node_pool import AksGpuNodePool  # noqa: E402

__all__ = ["AksGpuNodePool"]
