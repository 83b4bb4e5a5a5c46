from gpufleet.engine.errors import require_extra

require_extra("ibm_cloud_sdk_core", "ibm", "IbmGpuWorkerPool")

from gpufleet.ibm.worker_pool import IbmGpuWorkerPool  # noqa: E402

__all__ = ["IbmGpuWorkerPool"]
