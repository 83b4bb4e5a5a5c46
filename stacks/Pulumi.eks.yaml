# GPU node groups on an existing EKS cluster. Needs AWS credentials and the `aws` command.
# Every setting is in docs/reference/components.md.
config:
  aws:region: us-west-2
  # aws:profile: prod

  gpufleet:program: eks
  gpufleet:cluster_name: my-cluster

  gpufleet:pools:
    # Always on. Without min_size, a pool starts with no nodes.
    base:
      instance_types: [g6.xlarge]
      min_size: 1
      max_size: 2
      # The default is the cluster's subnets that have egress, whose zones may lack this type.
      # subnet_ids: [subnet-0123456789abcdef0]

    # Starts empty, and stays so unless an autoscaler manages it.
    burst:
      instance_types: [g6.xlarge, g6.2xlarge]
      spot: true
      max_size: 20
      # taints: ["spot=true:NoSchedule"]

  # EKS has no autoscaler. Unless your cluster runs one, turn this on. It prefers the first pool.
  # gpufleet:autoscaler:
  #   pools: [burst, base]

  # gpufleet:operator:
  #   service_monitor_labels: {release: kube-prometheus-stack}
  #   values: {dcgm: {enabled: true}}
