from gpufleet.policy_adapter.component import (
    AdapterSettings,
    GpuPolicyAdapter,
    GpuPolicyAdapterArgs,
    Images,
)

__all__ = ["AdapterSettings", "GpuPolicyAdapter", "GpuPolicyAdapterArgs", "Images"]
