# GPU containers on Talos 1.12, with NVIDIA's standalone device plugin.
# Every setting is in docs/reference/components.md.
config:
  gpufleet:program: talos
  gpufleet:talos_version: v1.12.6

  # From Talos 1.13, this installs the GPU Operator in the plugin's place.
  # gpufleet:release: operator

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: admin@my-cluster
  # gpufleet:kubeconfig: ./kubeconfig

  # Needed to apply the patches. Without `nodes`, the stack outputs them for you to apply.
  # gpufleet:talosconfig: ./talosconfig

  gpufleet:pools:
    workers:
      gpu: L4
      # Each node's machine configuration as it was before any GPU patch. Stored as a secret.
      # nodes:
      #   - {address: 192.0.2.11, base_configuration_file: ./worker.yaml}
      # The new image has only the extensions named here, so list those that you use now, or
      # give [] for none.
      # extra_extensions: [siderolabs/iscsi-tools]
