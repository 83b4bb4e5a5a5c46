from gpufleet.gpu_operator.component import (
    GpuOperatorRelease,
    GpuOperatorReleaseArgs,
    GpuOperatorSettings,
)

__all__ = ["GpuOperatorRelease", "GpuOperatorReleaseArgs", "GpuOperatorSettings"]
