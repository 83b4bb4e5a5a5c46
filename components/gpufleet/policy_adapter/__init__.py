from gpufleet.policy_adapter.component import GpuPolicyAdapter
from gpufleet.policy_adapter.settings import AdapterSettings, GpuPolicyAdapterArgs, Images

__all__ = ["AdapterSettings", "GpuPolicyAdapter", "GpuPolicyAdapterArgs", "Images"]
