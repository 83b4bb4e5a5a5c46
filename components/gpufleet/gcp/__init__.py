from gpufleet.engine.errors import require_extra

require_extra("pulumi_gcp", "gcp", "GcpSpotGpuPool")

from gpufleet.gcp.node_pool import GcpSpotGpuPool  # noqa: E402

__all__ = ["GcpSpotGpuPool"]
