# GPU node pools on an existing AKS cluster. Needs Azure credentials, and the `kubelogin` command
# if the cluster uses Entra ID. Every setting is in docs/reference/components.md.
config:
  azure:subscriptionId: 00000000-0000-0000-0000-000000000000

  gpufleet:program: aks
  gpufleet:cluster_name: my-cluster
  gpufleet:resource_group: my-group

  gpufleet:pools:
    # Always on. Leave min_size out to scale to zero.
    base:
      vm_size: Standard_NC4as_T4_v3
      min_size: 1
      max_size: 2
      # The operator installs the driver. To have AKS do so, set this on every pool:
      # aks_driver: true

    # Starts empty; the cluster autoscaler grows it.
    burst:
      vm_size: Standard_NC24ads_A100_v4
      spot: true
      max_size: 10
      # zones: [1, 2]
