from gpufleet.kubevirt.passthrough import KubevirtPassthrough

__all__ = ["KubevirtPassthrough"]
