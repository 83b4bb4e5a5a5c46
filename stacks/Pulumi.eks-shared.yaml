# Three ways to share GPUs on an existing EKS cluster. See docs/features/sharing.md.
# `pulumi stack output pools` gives each pool's resource name and its count per node.
config:
  aws:region: us-west-2

  gpufleet:program: eks
  gpufleet:cluster_name: my-cluster

  gpufleet:pools:
    # Time slicing: four pods take turns on each GPU, with no memory limit between them.
    notebooks:
      instance_types: [g6.xlarge]
      min_size: 1
      sharing: 4

    # MPS: two pods run at once, each with half of the memory.
    inference:
      instance_types: [g6e.xlarge]
      sharing: {mps: 2}

    # MIG: each of the eight H100s becomes seven isolated slices.
    slices:
      instance_types: [p5.48xlarge]
      max_size: 1
      sharing: 1g.10gb

  # Without min_size, a pool stays empty until an autoscaler grows it. Unless your cluster runs one:
  # gpufleet:autoscaler:
  #   pools: [notebooks, inference, slices]
