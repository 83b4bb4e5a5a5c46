# GPU nodes on demand, on an EKS cluster that already runs Karpenter. Needs AWS credentials and
# the `aws` command. Every setting is in docs/reference/components.md.
config:
  aws:region: us-west-2

  gpufleet:program: eks-karpenter
  gpufleet:cluster_name: my-cluster
  # The name of the IAM role that Karpenter gives its nodes.
  gpufleet:node_role: KarpenterNodeRole-my-cluster

  gpufleet:pools:
    gpus:
      # An example. Replace it with a release that exists for your Kubernetes version;
      # docs/platforms/karpenter.md has the command that finds one.
      ami_version: v20260801
      instance_types: [g5, g6]
      # Spot where there is some, else on-demand.
      capacity_types: [spot, on-demand]
      gpu_limit: 8
