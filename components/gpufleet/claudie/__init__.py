from gpufleet.claudie.cluster import ClaudieGpuCluster

__all__ = ["ClaudieGpuCluster"]
