# GPU containers and passthrough VMs on Talos 1.13 or newer, under one GPU Operator. KubeVirt must
# be installed already. Every setting is in docs/reference/components.md.
config:
  gpufleet:program: talos-kubevirt
  gpufleet:talos_version: v1.13.7

  # The cluster, as a context of your usual kubeconfig. The current context is never assumed.
  gpufleet:context: admin@my-cluster
  # gpufleet:kubeconfig: ./kubeconfig

  # Needed to apply the patches. Without `nodes`, the stack outputs them for you to apply.
  # gpufleet:talosconfig: ./talosconfig

  gpufleet:pools:
    containers:
      gpu: L40S
      # Each node's machine configuration as it was before any GPU patch. Stored as a secret.
      # nodes:
      #   - {address: 192.0.2.11, base_configuration_file: ./worker.yaml}
      # In each pool, the new image has only the extensions named here. List those that you use now.
      # extra_extensions: [siderolabs/iscsi-tools]

    vms:
      mode: passthrough
      # Every GPU of the node. Or set pci_devices to the output of
      # `talosctl get pcidevices -o yaml`, which gives both of these.
      pci_addresses: ["0000:01:00.0", "0000:11:00.0"]
      pci_ids: ["10de:2bb5"]
      # nodes:
      #   - {address: 192.0.2.21, base_configuration_file: ./worker.yaml}

  gpufleet:kubevirt:
    # Decides which feature gates are needed. From 1.8 none is.
    kubevirt_version: v1.9.0
