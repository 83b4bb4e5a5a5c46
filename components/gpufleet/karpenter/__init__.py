from gpufleet.engine.errors import require_extra

require_extra("pulumi_aws", "aws", "KarpenterGpuNodePool")

from gpufleet.karpenter.node_pool import KarpenterGpuNodePool  # noqa: E402

__all__ = ["KarpenterGpuNodePool"]
