# One operator for pools that differ in OS, driver version and driver owner. See docs/features/operator.md.
config:
  aws:region: us-west-2

  gpufleet:program: eks
  gpufleet:cluster_name: my-cluster

  # Node groups that this stack creates. Their images bring the driver.
  gpufleet:pools:
    al2023:
      instance_types: [g6.xlarge]
      min_size: 1
    bottlerocket:
      instance_types: [g5.xlarge]
      image: bottlerocket

  # Without min_size, a pool stays empty until an autoscaler grows it. Unless your cluster runs one:
  # gpufleet:autoscaler:
  #   pools: [al2023, bottlerocket]

  # Ubuntu nodes that something else made. Each gets its own driver from the operator.
  gpufleet:existing_pools:
    # Gets branch 580, the last that supports it.
    volta:
      gpu: V100
      os: ubuntu 22.04
      node_selector: {eks.amazonaws.com/nodegroup: volta}
      taints: ["nvidia.com/gpu=present:NoSchedule"]
    hopper:
      gpu: H100
      os: ubuntu 24.04
      node_selector: {eks.amazonaws.com/nodegroup: hopper}
      taints: ["nvidia.com/gpu=present:NoSchedule"]
      # driver_version: 580.173.02
