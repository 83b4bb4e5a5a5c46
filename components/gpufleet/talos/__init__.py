from gpufleet.talos.patches import TalosGpuPatches

__all__ = ["TalosGpuPatches"]
