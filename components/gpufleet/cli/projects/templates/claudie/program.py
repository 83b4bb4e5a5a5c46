"""A new cluster that Claudie builds, with the GPU Operator on it."""

import pulumi
from gpufleet import ClaudieGpuCluster, GpuOperatorRelease

config = pulumi.Config()
image = "ubuntu-2404-noble-amd64-v20251001"

cluster = ClaudieGpuCluster(
    config.require("cluster_name"),
    context=config.require("context"),  # The management cluster, where Claudie runs.
    claudie_version="v0.16.0",
    kubernetes_version="v1.34.0",
    providers={
        "gcp-1": {
            "type": "gcp",
            # A Secret that exists in the management cluster.
            "secret": {"name": "gcp-secret", "namespace": "secrets"},
            # Or, in its place, a key from `pulumi config set --secret gcp_key`:
            # "credentials": {
            #     "gcpproject": "my-project",
            #     "credentials": config.require_secret("gcp_key"),
            # },
        },
    },
    control_pools={
        "control": {
            "provider": "gcp-1",
            "region": "us-central1",
            "zone": "us-central1-a",
            "server_type": "e2-medium",
            "image": image,
            "count": 1,
        },
    },
    # The GPU pools. A name has at most 14 characters.
    pools={
        "spot-gpu": {
            "provider": "gcp-1",
            "region": "us-central1",
            "zone": "us-central1-a",
            "server_type": "n1-standard-4",
            "image": image,
            "gpu_type": "nvidia-tesla-t4",
            "spot": True,
            "count": 1,
        },
    },
)

# Installs the GPU Operator on the new cluster, once Claudie has built it.
GpuOperatorRelease(
    "gpu",
    pools=cluster.pools,
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on each pool. `pulumi stack output pools` shows it.
outputs = {
    it.pool.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "resource_name": it.resource_name,
    }
    for it in cluster.pools
}
pulumi.export("pools", outputs)
pulumi.export("kubeconfig", cluster.kubeconfig)  # It is a secret.
