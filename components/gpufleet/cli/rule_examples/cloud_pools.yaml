label-reserved:
  bad:
    python: |
      AksGpuNodePool("gpus", cluster_name="prod", resource_group="ml", vm_size="Standard_NC4as_T4_v3",
                     labels={"accelerator": "t4"})
  good:
    python: |
      AksGpuNodePool("gpus", cluster_name="prod", resource_group="ml", vm_size="Standard_NC4as_T4_v3",
                     labels={"example.com/accelerator": "t4"})

label-managed:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-8",
                     labels={"cloud.google.com/gke-accelerator": "nvidia-l4"})
  good:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-8")

placement-too-large:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-8",
                     zones=["us-central1-a"], compact_placement=True, max_size=200)
  good:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-8",
                     zones=["us-central1-a"], compact_placement=True, max_size=150)

cluster-out-of-reach:
  bad:
    story: A pool is added to a private AKS cluster, from a machine outside its virtual network.
  good:
    story: Pulumi runs on a machine inside that network.

gpu-limit-counts-shares:
  bad:
    python: |
      KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="Node", ami_version="v20260801",
                           instance_types=["g6.xlarge", "g6.12xlarge"], sharing=4)
  good:
    python: |
      KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="Node", ami_version="v20260801",
                           instance_types=["g6.xlarge", "g6.12xlarge"], sharing=4, gpu_limit=32)

dra-controller-keeps-node:
  bad:
    python: |
      gpus = KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="Node", ami_version="v20260801",
                                  instance_types=["g6.xlarge"], allocation="dra")
      GpuOperatorRelease("gpu", pools=[gpus], allocation="dra", waive=["dra-experimental", "dra-autoscaling"],
                         values={"draDriver": {"computeDomains": {"enabled": True}}})
  good:
    python: |
      gpus = KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="Node", ami_version="v20260801",
                                  instance_types=["g6.xlarge"], allocation="dra")
      GpuOperatorRelease("gpu", pools=[gpus], allocation="dra", waive=["dra-experimental", "dra-autoscaling"])
