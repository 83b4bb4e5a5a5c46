# The GPU Operator on k3s, RKE2 or RKE. Every setting is in docs/reference/components.md.
config:
  gpufleet:program: rancher

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: my-cluster

  # Left out, each is `auto` and is read from the Nodes; `gpufleet plan` then asks for a value.
  gpufleet:kubernetes_provider: rke2
  gpufleet:container_runtime: containerd

  # An Opni GpuPolicyAdapter manifest to start from. The settings here override it.
  # gpufleet:manifest_file: ./adapter.yaml

  # Left out, every GPU node is one pool.
  gpufleet:pools:
    gpus:
      gpu: L4
      # The nodes must have this label, unless node_selector names another: gpufleet.io/pool=gpus

  # gpufleet:images:
  #   toolkit: registry.example.com:5000/nvidia/container-toolkit:v1.20.0
  # gpufleet:template:
  #   dcgm: {enabled: true}
