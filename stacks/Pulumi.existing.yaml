# The GPU Operator, for nodes that something else made. Every setting is in docs/reference/components.md.
config:
  gpufleet:program: existing

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: my-cluster

  # aks, eks-ubuntu, k0s, kubeadm, microk8s, or any other in docs/reference/components.md.
  gpufleet:platform: aks

  gpufleet:pools:
    spot:
      gpu: T4
      # Labels that pick out these nodes. Without this, label them gpufleet.io/pool=spot.
      node_selector: {kubernetes.azure.com/agentpool: gpuspot}
      # Every taint that the nodes have.
      taints: ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
      # If the hosts bring their own:
      # host_driver: true
      # host_toolkit: true

  # For an air-gapped cluster:
  # gpufleet:operator:
  #   registry: mirror.example.com:5000
  #   chart: oci://mirror.example.com:5000/charts/gpu-operator
