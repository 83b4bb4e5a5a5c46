# A node group for multi-node training on an existing EKS cluster. Needs AWS credentials and the
# `aws` command. docs/features/training.md explains it, and every setting is in docs/reference/components.md.
# As written, it starts no node. Set min_size, or turn the autoscaler on unless the cluster has one.
config:
  aws:region: us-west-2

  gpufleet:program: eks
  gpufleet:cluster_name: my-cluster

  gpufleet:pools:
    train:
      instance_types: [p5.48xlarge]
      # Nodes that always run. A reservation is billed whether or not they do.
      # min_size: 2
      max_size: 16
      # One private subnet, in the zone that has the capacity.
      subnet_ids: [subnet-0123456789abcdef0]
      efa: true
      local_nvme: true
      # Pins the AMI, and so the driver. docs/platforms/eks.md says how to find a release for your cluster.
      # release_version: 1.34.1-20260801
      # capacity_reservation_id: cr-0123456789abcdef0
      # capacity_block: true
      # Also installs the agent that reports GPU faults, unless the cluster has it.
      # node_repair: true
      # Running GPU pods are protected by default. This also guards against destroy:
      # protect_workloads: true

  # Adds nodes for pending pods, and removes empty ones. See docs/features/autoscaling.md.
  # gpufleet:autoscaler:
  #   pools: [train]
