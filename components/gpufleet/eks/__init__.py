from gpufleet.engine.errors import require_extra

require_extra("pulumi_aws", "aws", "EksGpuNodePool")

from gpufleet.eks.node_pool import EksGpuNodePool  # noqa: E402

__all__ = ["EksGpuNodePool"]
