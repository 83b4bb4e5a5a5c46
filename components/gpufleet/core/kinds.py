"""The kinds of component. A kind is a class's name, which is also the end of its type token.

A state can hold a component whose class the program no longer imports, so the kinds are listed
here. A test compares these lists with the classes.
"""

OPERATOR, EKS, KARPENTER = "GpuOperatorRelease", "EksGpuNodePool", "KarpenterGpuNodePool"
AKS, GKE, TALOS, IBM = "AksGpuNodePool", "GcpSpotGpuPool", "TalosGpuPatches", "IbmGpuWorkerPool"
CLAUDIE, CLAUDIE_POOL = "ClaudieGpuCluster", "ClaudieGpuPool"
ADAPTER, KUBEVIRT, MIGRATION = "GpuPolicyAdapter", "KubevirtPassthrough", "GpuOsMigration"
AUTOSCALER, QUOTAS = "EksClusterAutoscaler", "GpuQuotas"

ON_EC2 = (EKS, KARPENTER)
POOLS = (AKS, EKS, GKE, KARPENTER, TALOS, IBM, CLAUDIE_POOL)
RELEASES = (OPERATOR, "DevicePluginRelease")
WITH_OBJECTS = (*RELEASES, KARPENTER, CLAUDIE, KUBEVIRT, AUTOSCALER, QUOTAS)
"""The components that declare Kubernetes objects."""
COMPONENTS = (*POOLS, *RELEASES, CLAUDIE, KUBEVIRT, ADAPTER, MIGRATION, AUTOSCALER, QUOTAS)

MIGRATION_GATE = "the gates of GpuOsMigration"
"""They take only the migration's own waivers, and not those of its release."""
CHECK, DOCTOR = "gpufleet check", "gpufleet doctor"
"""The commands that take waivers, as components do."""

TOKEN_START = "gpufleet:index:"
