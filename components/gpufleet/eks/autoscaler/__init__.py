"""The cluster autoscaler, for some of an EKS cluster's node groups."""

from gpufleet.eks.autoscaler.component import EksClusterAutoscaler

__all__ = ["EksClusterAutoscaler"]
