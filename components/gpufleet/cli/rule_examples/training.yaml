# Pools for training, and how they are bought and updated.

efa-missing:
  bad:
    python: |
      EksGpuNodePool("train", cluster_name="prod", instance_types=["p5.48xlarge"], max_size=16)
  good:
    python: |
      settings = {"cluster_name": "prod", "instance_types": ["p5.48xlarge"], "max_size": 16}
      EksGpuNodePool("train", efa=True, subnet_ids=["subnet-0a1"], **settings)

efa-given-to-every-pod:
  bad:
    python: |
      train = Pool("train", "eks-al2023", gpu="H100", efa_count=32)
      plugin = {"env": [{"name": "MOFED_ENABLED", "value": "true"}]}
      GpuOperatorRelease("gpu", pools=[train], context="prod", values={"devicePlugin": plugin})
  good:
    python: |
      train = Pool("train", "eks-al2023", gpu="H100", efa_count=32)
      GpuOperatorRelease("gpu", pools=[train], context="prod")

efa-subnet-is-public:
  bad:
    story: A pool with `efa` names a subnet that gives its instances public addresses.
  good:
    story: It names a private subnet in the same zone, whose route leads to a NAT gateway.

rdma-missing:
  bad:
    python: |
      GcpSpotGpuPool("train", cluster_name="prod", machine_type="a4-highgpu-8g")
  good:
    python: |
      zones = ["us-central1-b"]
      GcpSpotGpuPool("train", cluster_name="prod", machine_type="a4-highgpu-8g", rdma=True, zones=zones)

cluster-lacks-dranet:
  bad:
    story: A pool with `rdma` is added to a GKE 1.33 cluster.
  good:
    story: The cluster, which has Dataplane V2, is upgraded to 1.35 first.

reservation-zones-unstated:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-8", reservation="l4s")
  good:
    python: |
      reserved = {"reservation": "l4s", "zones": ["us-central1-b"]}
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-8", **reserved)

local-ssds-unusual:
  bad:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-24", local_ssd_count=1)
  good:
    python: |
      GcpSpotGpuPool("gpus", cluster_name="prod", machine_type="g2-standard-24", local_ssd_count=2)

image-not-for-cluster:
  bad:
    story: An AKS pool on a Kubernetes 1.31 cluster keeps the default image, Ubuntu 24.04.
  good:
    story: It sets `image` to `ubuntu-22.04`.

release-not-for-cluster:
  bad:
    story: A new node group on a Kubernetes 1.35 cluster has `release_version` 1.34.1-20260801.
  good:
    story: Its `release_version` is one of the AMI versions for 1.35.

update-needs-spare-capacity:
  deployed: |
    settings = {"cluster_name": "prod", "instance_types": ["g6.xlarge"], "subnet_ids": ["subnet-0a1"]}
    settings["capacity_reservation_id"] = "cr-0123"
    EksGpuNodePool("gpus", update_strategy="default", **settings)
  bad:
    python: |
      EksGpuNodePool("gpus", update_strategy="minimal", disk_size_gib=500, **settings)
  good:
    python: |
      EksGpuNodePool("gpus", update_strategy="minimal", **settings)

efa-group-in-use:
  deployed: |
    settings = {"cluster_name": "prod", "node_role": "nodes", "ami_version": "v20260801", "efa": True}
    KarpenterGpuNodePool("train", instance_types=["p5.48xlarge"], zone="us-west-2a", **settings)
  bad:
    python: |
      KarpenterGpuNodePool("train", instance_types=["p5.48xlarge"], zone="us-west-2b", **settings)
  good:
    python: |
      KarpenterGpuNodePool("train", instance_types=["p5.48xlarge"], zone="us-west-2a", **settings)
      KarpenterGpuNodePool("next", instance_types=["p5.48xlarge"], zone="us-west-2b", **settings)

placement-policy-missing:
  bad:
    python: |
      a4x = {"machine_type": "a4x-highgpu-4g", "image": "cos", "zones": ["us-central1-b"]}
      GcpSpotGpuPool("train", cluster_name="prod", reservation="rack", **a4x)
  good:
    python: |
      a4x = {"machine_type": "a4x-highgpu-4g", "image": "cos", "zones": ["us-central1-b"]}
      GcpSpotGpuPool("train", cluster_name="prod", reservation="rack", placement_policy="rack", **a4x)
