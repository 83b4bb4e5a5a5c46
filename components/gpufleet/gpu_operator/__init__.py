from gpufleet.gpu_operator.component import GpuOperatorRelease
from gpufleet.gpu_operator.settings import GpuOperatorReleaseArgs, GpuOperatorSettings

__all__ = ["GpuOperatorRelease", "GpuOperatorReleaseArgs", "GpuOperatorSettings"]
