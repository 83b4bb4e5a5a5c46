# The GPU Operator with dynamic resource allocation, for nodes that something else made. It needs
# Kubernetes 1.34.2 and a runtime with CDI. docs/features/dra.md explains it.
config:
  gpufleet:program: existing

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: my-cluster
  gpufleet:platform: kubeadm

  # Label each pool's nodes gpufleet.io/pool=<name>, or give its node_selector.
  gpufleet:pools:
    serve:
      gpu: L4
      gpu_count: 1
    train:
      gpu: H100
      gpu_count: 2
      driver_version: 580.173.02
      taints: ["team=ml:NoSchedule"]

  gpufleet:operator:
    allocation: dra
    # cuda_check: true
    # alerts: true
